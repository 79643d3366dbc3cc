"""How fast jobs have been ending, which says how many to send ahead."""

import math


class Pace:
    def __init__(self, memory: float) -> None:
        """`memory` is about how many seconds it looks back."""
        self._memory = memory
        self._rate = self._at = 0.0

    def note_an_end(self, now: float) -> None:
        self._rate = self.per_second(now) + 1 / self._memory

    def per_second(self, now: float) -> float:
        self._rate *= math.exp(min(0, self._at - now) / self._memory)
        self._at = now
        return self._rate
