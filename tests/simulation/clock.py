"""Simulated time, and the one source of chance."""

import heapq
import random
from collections import Counter
from itertools import count

from jobd.supervisor.common.messages import Now


class Violation(AssertionError):
    """A promise was broken, as the simulated world sees it."""


class Clock:
    def __init__(self, seed, often=()):
        self.random = random.Random(seed)
        self.now = 0.0
        self.offset = 1.8e9  # From the steady clock to the wall clock, which can jump.
        self.faulty = True
        self.often = often
        self.faults = Counter()
        self._agenda = []
        self._serials = count()
        # Each seed leaves some faults out and makes others common, which finds more than an
        # even mixture does.
        self._weights = dict.fromkeys(often, 15)

    def read(self):
        return Now(self.now + self.offset, self.now)

    def after(self, delay, action, *arguments):
        heapq.heappush(self._agenda, (self.now + delay, next(self._serials), action, arguments))

    def advance(self):
        self.now, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)

    def delay(self, usual):
        """Mostly about that long, and now and then far longer."""
        slow = self.faulty and self.random.random() < (0.7 if "delay" in self.often else 0.1)
        return self.random.random() * usual * (100 if slow else 2)

    def fault(self, name, probability):
        if name not in self._weights:
            self._weights[name] = self.random.choice((0, 1, 1, 4))
        happens = self.faulty and self.random.random() < probability * self._weights[name]
        self.faults[name] += happens
        return happens
