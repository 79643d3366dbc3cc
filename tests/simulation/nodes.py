"""Compute nodes that are cut off, crash, reboot, and fail to kill."""

from itertools import count

from jobd.drivers.contract import Health, NodeHealth, NodeSurvey

IN_SERVICE = 4


class Node:
    def __init__(self, name):
        self.name = name
        self.down = False  # As the batch system sees it.
        self.due_back = None
        self.retired = False  # It stays down, and another has taken its place.
        self.off = False  # For good.
        self.booted_at, self.boots = -1000.0, 1
        self.unkilled = 0

    @property
    def health(self):
        return Health.DOWN if self.down else Health.COULD_NOT_KILL if self.unkilled else Health.UP


class Nodes:
    def __init__(self, clock):
        self.random = clock.random
        self.hidden = "hidden nodes" in clock.often or (
            not clock.often and self.random.random() < 0.1
        )
        self.shows_boots = self.random.random() < 0.7
        self.all = {}
        self._names = (f"n{number}" for number in count(1))
        for _ in range(IN_SERVICE):
            self._add()

    def _add(self):
        name = next(self._names)
        self.all[name] = Node(name)

    def choose(self, count):
        return self.random.sample([node for node in self.all.values() if not node.retired], count)

    def retire(self, node):
        if not node.retired:
            node.down = node.retired = True
            self._add()

    def survey(self):
        if self.hidden:
            return NodeSurvey(hidden="access denied")
        return NodeSurvey(
            [
                NodeHealth(
                    node.name, node.health, None, node.booted_at if self.shows_boots else None
                )
                for node in self.all.values()
            ]
        )
