"""Whether a worker is alive, and whether it is ready."""

import time
from collections.abc import Callable
from typing import Literal

Phase = Literal["starting", "joining", "restoring", "ready", "blocked", "stopping"]


class Health:
    """Liveness and readiness: written by the poll loop, read by the HTTP server's threads.

    Args:
        stall_seconds: The worker is not alive once its last heartbeat is this old.
        clock: Returns monotonic time in seconds.
    """

    def __init__(self, stall_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._stall_seconds = stall_seconds
        self._clock = clock
        self._polled_at = clock()
        self.phase: Phase = "starting"

    def record_heartbeat(self, phase: Phase) -> None:
        """Record one iteration of the poll loop, and the worker's current `phase`."""
        self._polled_at = self._clock()
        self.phase = phase

    def get_poll_age(self) -> float:
        """Return the seconds since the last heartbeat."""
        return self._clock() - self._polled_at

    def is_alive(self) -> bool:
        """Return whether the last heartbeat is more recent than `stall_seconds`."""
        return self.get_poll_age() < self._stall_seconds

    def is_ready(self) -> bool:
        """Return whether the worker is alive and in the phase `ready`."""
        return self.phase == "ready" and self.is_alive()
