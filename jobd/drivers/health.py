"""What a driver reports of the nodes that attempts ran on. The supervisor judges it."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from jobd.wire.hosts import Hosts
from jobd.wire.views import Node


class Health(StrEnum):
    """From the best to the worst."""

    UP = "up"  # It answers, or the batch system has powered it off.
    UNKNOWN = "unknown"  # The site hides its state, or the batch system no longer has it.
    COULD_NOT_KILL = "could-not-kill"  # The batch system gave up on ending a job's processes there.
    DOWN = "down"


class NodeHealth(Struct, frozen=True, gc=False):
    name: str
    health: Health
    host: str | None = None  # Its host name, if that is another.
    booted_at: float | None = None  # By the controller's clock, since a node's own can be wrong.


class NodeSurvey(Struct, frozen=True, dict=True):
    nodes: Sequence[NodeHealth] = ()
    unlisted: Health = Health.UNKNOWN  # That of every other node.
    hidden: str | None = None  # The batch system's words, if it refuses to show its nodes.

    @classmethod
    def of(cls, nodes: Iterable[Node], unlisted: Health = Health.UNKNOWN) -> "NodeSurvey":
        healths = [
            NodeHealth(n.name, Health.DOWN if n.state == "down" else Health.UP) for n in nodes
        ]
        return cls(healths, unlisted)

    def find(self, name: str) -> NodeHealth:
        """A name that could mean several nodes is in the worst state of any, with no known boot."""
        found = self._by_name.find(name) or self._by_host.find(name)
        if len(found) == 1:
            return found[0]
        healths = [node.health for node in found]
        return NodeHealth(name, max(healths, key=list(Health).index, default=self.unlisted))

    @cached_property
    def _by_name(self) -> Hosts[NodeHealth]:
        return Hosts((node.name, node) for node in self.nodes)

    @cached_property
    def _by_host(self) -> Hosts[NodeHealth]:
        return Hosts((node.host, node) for node in self.nodes if node.host)
