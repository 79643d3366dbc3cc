"""Whether an attempt that is listed as gone could still be alive on one of its nodes. Pure.

A batch system writes off the jobs of a silent node while their processes run. An exit marker
speaks only for the node that wrote it, so every other node has to be up. Four things end the doubt
about one that is not: its return, a boot later than the attempt's start, someone's word that it is
dead, or `node_down_after`. The last three also overrule a lock that it has left behind.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from jobd.config import BackendSettings
from jobd.drivers.contract import Health, NodeSurvey
from jobd.jobdirs.records import Trouble
from jobd.wire.hosts import Hosts

_UNNAMED = ""  # Stands for the nodes of an attempt that are not known.


class Whereabouts(Struct, frozen=True, kw_only=True):
    """Where an attempt ran, and what is known of its end there."""

    nodes: Sequence[str] = ()
    host: str | None = None  # Where its frame ran, which alone writes markers and holds the lock.
    complete: bool = True  # Whether `nodes` has them all.
    listed_start: float | None = None  # By the controller's clock.
    dead: Sequence[str] = ()  # Someone has vouched for these, or their boot ids have changed.
    exited_by_itself: bool = False  # So it had waited for whatever it ran elsewhere.
    # It was told to end, and the batch system can say that it failed to kill one of its processes.
    may_resist: bool = False
    # Its end was followed closely, so no node can have left and returned without being noticed.
    watched: bool = True


class Findings(Struct, frozen=True, kw_only=True):
    doubted: dict[str, Health] = {}  # The nodes where its processes may be alive.
    cannot_tell: str | None = None  # Why nothing is known of some node's health.
    host_is_dead: bool = False  # So a lock that is still held is only the file server's memory.
    may_linger: bool = False  # A node that has returned may still be ending its processes.


class NodeCheck:
    """For one attempt. It remembers since when each node has been in doubt."""

    __slots__ = ("_doubted_since", "_ever_doubted", "_silent_since")

    def __init__(self) -> None:
        self._doubted_since: dict[str, float] = {}
        self._ever_doubted = False
        self._silent_since = math.inf  # No survey has been answered since then.

    def start_again(self) -> None:
        """The batch system lists the attempt, so `node_down_after` is not running."""
        self._doubted_since, self._silent_since = {}, math.inf

    def judge(
        self,
        where: Whereabouts,
        host_is_clear: bool,
        written_off: bool,
        survey: NodeSurvey | Trouble,
        now: float,
        settings: BackendSettings,
    ) -> Findings:
        """`host_is_clear`: it left an exit marker and no lock. `written_off`: `Gone.node_down`."""
        hosts = Hosts((name, name) for name in where.nodes).find(where.host or _UNNAMED)
        host = hosts[0] if len(hosts) == 1 else None
        names = [name for name in where.nodes if not (host_is_clear and name == host)]
        if host and host_is_clear and where.may_resist and _may_not_have_killed(host, survey):
            names.append(host)  # The frame cannot find a rank that has dropped its token.
        believed = host_is_clear and where.exited_by_itself
        if not (where.complete or believed) or not (where.nodes or host_is_clear):
            names += _could_have_run_on(where, survey, written_off)
        dead = Hosts((name, name) for name in where.dead)
        names = [name for name in names if not dead.find(name)]
        host_is_dead = host is not None and bool(dead.find(host))
        if isinstance(survey, Trouble):
            self._silent_since = min(now, self._silent_since)
            if now - self._silent_since >= settings.node_down_after:
                return Findings(host_is_dead=host_is_dead)
            return Findings(
                cannot_tell=survey.message if names else None, host_is_dead=host_is_dead
            )

        self._silent_since = math.inf
        doubted: dict[str, Health] = {}
        since: dict[str, float] = {}
        any_up = False
        for name in names:
            node = survey.find(name)
            health = Health.DOWN if written_off else node.health
            if (node.booted_at or 0) > (where.listed_start or math.inf):
                host_is_dead |= name == host
            elif health is Health.UP or (health is Health.UNKNOWN and believed):
                any_up = True
            else:
                since[name] = self._doubted_since.get(name, now)
                if now - since[name] < settings.node_down_after:
                    doubted[name] = health
                else:
                    host_is_dead |= name == host
        self._doubted_since = since
        self._ever_doubted |= bool(doubted)
        # Where its nodes are not all known, one that has returned is no longer among the names.
        returned = self._ever_doubted and (any_up or not where.complete)
        may_linger = returned or (any_up and not where.watched)
        return Findings(doubted=doubted, host_is_dead=host_is_dead, may_linger=may_linger)


def _may_not_have_killed(host: str, survey: NodeSurvey | Trouble) -> bool:
    return isinstance(survey, Trouble) or survey.find(host).health is Health.COULD_NOT_KILL


def _could_have_run_on(
    where: Whereabouts, survey: NodeSurvey | Trouble, written_off: bool
) -> list[str]:
    """For an attempt whose nodes are not all known: the nodes to doubt in their place."""
    if isinstance(survey, Trouble):
        return [_UNNAMED]
    if not (survey.hidden or written_off):
        if survey.unlisted is Health.UP:
            return []  # Its driver does not name nodes, and has given its own word.
        return [node.name for node in survey.nodes if node.health is not Health.UP]
    vouched_for = where.nodes and set(where.nodes) <= set(where.dead)
    return [] if vouched_for else [_UNNAMED]
