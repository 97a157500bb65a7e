"""Selects the keys to spill from memory."""

import random
from collections.abc import Iterator

from ctxstream.engine.key_state import KeyState

MAX_SMALL_KEY_BYTES = 32_000  # such a key is spilled and loaded in the time of a few records


class EvictionPolicy:
    """Evicts the small keys that have just entered memory, and then the less recently used keys.

    A flood of keys that occur once then displaces no others, and is spilled while it is still in
    the CPU cache. A key that returns soon after that stays, as in 2Q (Johnson and Shasha, 1994).

    Args:
        keys: The keys in memory, which the caller updates.
        seed: For the random choices.

    Attributes:
        arrivals: The caller appends each key that enters memory.
    """

    def __init__(self, keys: dict[str, KeyState], seed: int) -> None:
        self._keys, self._draw = keys, random.Random(seed).random
        self.arrivals: list[str] = []
        # Two generations of evicted arrivals, each about as large as `keys`.
        self._newer_history: set[str] = set()
        self._older_history: set[str] = set()

    def select_keys(self, byte_count: float) -> Iterator[str]:
        """Yield distinct keys that hold about `byte_count`. Call this for every commit."""
        if len(self._newer_history) > len(self._keys):
            self._older_history, self._newer_history = self._newer_history, set()
        arrivals, self.arrivals = self.arrivals, []
        keys, newer, older = self._keys, self._newer_history, self._older_history
        selected = set()
        for key in reversed(arrivals):
            if byte_count <= 0:
                return
            state = keys.get(key)
            if state and state.nbytes <= MAX_SMALL_KEY_BYTES and not (key in newer or key in older):
                byte_count -= state.nbytes
                newer.add(key)
                selected.add(key)
                yield key
        yield from self._select_idle_keys(byte_count, selected)

    def _select_idle_keys(self, byte_count: float, excluded: set[str]) -> Iterator[str]:
        """Yield the older of two random keys, since exact LRU would fail on round-robin input."""
        keys, draw = self._keys, self._draw
        candidates = list(keys) if byte_count > 0 else []
        while byte_count > 0 and candidates:
            index, other = int(draw() * len(candidates)), int(draw() * len(candidates))
            if keys[candidates[other]].offset < keys[candidates[index]].offset:
                index = other
            candidates[index], candidates[-1] = candidates[-1], candidates[index]
            if (key := candidates.pop()) not in excluded:
                byte_count -= keys[key].nbytes
                yield key
