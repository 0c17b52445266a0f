"""When the next try at an API may start: `requests_per_minute`, and slowing down after a 429."""

import math
import threading
import time

from pytest_llmeval.core.backend import ApiLimits

_FIRST_GAP_SECONDS = 0.25
_RECOVERY = 0.9
"""What is left of the gap after each success."""


class Pacer:
    """Spaces one model's tries. All of the host's threads share it, and so all workers do."""

    def __init__(self, limits: ApiLimits) -> None:
        self.slowdowns = 0
        """How often it has slowed down since the last success."""
        self._least_gap = 60 / (limits.requests_per_minute or math.inf)
        self._most_gap = limits.max_retry_after
        self._gap = 0.0
        self._next_start = self._slowed_at = -math.inf
        self._turn = threading.Lock()
        self._state = threading.Lock()

    def wait(self) -> float:
        """Return when a try may start, with the time."""
        with self._turn:
            while True:
                with self._state:
                    now = time.monotonic()
                    if (left := self._next_start - now) <= 0:
                        self._next_start = now + max(self._least_gap, self._gap)
                        return now
                time.sleep(left)

    def slow_down(self, started: float, pause: float) -> None:
        """Hold every try back for `pause` seconds, and widen the gap between the later ones."""
        with self._state:
            now = time.monotonic()
            self._next_start = max(self._next_start, now + pause)
            if started >= self._slowed_at:  # The tries that were under way together count once.
                self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), self._most_gap)
                self._slowed_at = now
                self.slowdowns += 1

    def speed_up(self) -> None:
        with self._state:
            self._gap *= _RECOVERY
            self.slowdowns = 0
