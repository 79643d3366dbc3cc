"""The one heap of deadlines."""

import heapq
import math
from collections.abc import Callable, Hashable
from itertools import count


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._set: dict[Hashable, tuple[float, int, Callable[[], None] | None]] = {}
        self._serials = count()

    def set(self, key: Hashable, when: float, action: Callable[[], None] | None = None) -> None:
        """Replaces any timer with that key. With no action, it only causes a step."""
        if key in self._set and self._set[key][0] == when:
            return
        serial = next(self._serials)
        self._set[key] = (when, serial, action)
        heapq.heappush(self._heap, (when, serial, key))
        if len(self._heap) > 2 * len(self._set) + 1000:
            self._heap = sorted((at, n, name) for name, (at, n, _) in self._set.items())

    def __contains__(self, key: Hashable) -> bool:
        return key in self._set

    def cancel(self, key: Hashable) -> None:
        self._set.pop(key, None)

    def earliest(self) -> float:
        while self._heap:
            when, serial, key = self._heap[0]
            if key in self._set and self._set[key][1] == serial:
                return when
            heapq.heappop(self._heap)
        return math.inf

    def fire(self, now: float) -> None:
        while self.earliest() <= now:
            _, _, action = self._set.pop(heapq.heappop(self._heap)[2])
            if action is not None:
                action()


def back_off(failures: int, first: float = 1.0, longest: float = 300.0) -> float:
    """The pause after that many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest)
