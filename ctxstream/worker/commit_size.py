"""Keeps each transaction small enough to commit within its timeout, under any produce quota."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

INITIAL_BYTES = 2 << 20
MIN_BYTES = 256 << 10
MAX_BYTES = 32 << 20
# A broker throttles only after a burst of several seconds' quota. Growing slowly keeps the first
# throttled commit to a fraction of that burst.
GROWTH_FACTOR = 1.25
TARGET_TIMEOUT_SHARE = 0.2


class CommitSizeLimit:
    """A limit on a commit's bytes, adapted multiplicatively to the duration of commits."""

    def __init__(self, transaction_timeout_seconds: float) -> None:
        self._target_seconds = TARGET_TIMEOUT_SHARE * transaction_timeout_seconds
        self.max_bytes = INITIAL_BYTES

    @contextmanager
    def measure(self, byte_count: int, read_clock: Callable[[], float]) -> Iterator[None]:
        """Call `update` for the block, a transaction that raises unless it commits."""
        started, committed = read_clock(), False
        try:
            yield
            committed = True
        finally:
            self.update(byte_count, read_clock() - started, committed)

    def update(self, byte_count: int, seconds: float, committed: bool) -> None:
        """Adapt `max_bytes` to a transaction of `byte_count` that ended after `seconds`."""
        if seconds > self._target_seconds:
            # Squared, since the broker's burst allowance covered part of this commit.
            factor = (self._target_seconds / seconds) ** 2
            self.max_bytes = max(MIN_BYTES, int(min(byte_count, self.max_bytes) * factor))
        elif committed and 2 * byte_count > self.max_bytes:
            self.max_bytes = min(MAX_BYTES, int(self.max_bytes * GROWTH_FACTOR))
