"""From what a probe saw on one backend to findings, each with what to set. Pure."""

from collections.abc import Iterator, Sequence

from jobd.config import BackendSettings
from jobd.daemon.exchange import Lags, OtherNodes
from jobd.daemon.findings import Finding
from jobd.jobdirs.records import Markers
from jobd.wire.hosts import Hosts
from jobd.wire.units import format_duration

NOT_TESTED = "not tested across hosts, since the job ran on this one"
# NFS keeps what it knows of a quiet folder for twice as long as of one that keeps changing.
_MARGIN = 2


def sharing(backend: str, node: str | None, seen: Markers, shared_locks: bool) -> Iterator[Finding]:
    """What a running job's markers show. `node` is None if it ran on this host."""
    folder, locks = f"jobs_dir on {backend}", f"locks on {backend}"
    if node is None:
        yield Finding(folder, True, NOT_TESTED)
        yield Finding(locks, True, NOT_TESTED)
        return
    yield Finding(folder, True, f"shared with {node}, in both directions")
    if seen.lock_held:
        advice = "" if shared_locks else "; if every node mounts it alike, set shared_locks = true"
        yield Finding(locks, True, f"they cross from {node} to this host{advice}")
    else:
        fault = "cannot be taken on" if seen.lockless else "do not cross to this host from"
        advice = "set shared_locks = false" if shared_locks else "leave shared_locks off"
        yield Finding(locks, not shared_locks, f"they {fault} {node}; {advice}")


def caching(
    backend: str, node: str | None, here: Lags, there: Lags, settings: BackendSettings
) -> Finding:
    subject, longest = f"caching on {backend}", max(*here, *there)
    # One host can have two views of a folder, but a second's lag there may be no more than load.
    if node is None and longest <= 1:
        return Finding(subject, True, NOT_TESTED)
    words = f"this host sees {_late(here)}; {node or 'the job'} sees {_late(there)}"
    settle, needed = format_duration(settings.settle), _MARGIN * longest
    if settings.settle < needed:
        advice = f'set settle = "{format_duration(needed)}" or more'
        return Finding(subject, False, f"{words}; settle is only {settle}, so {advice}")
    return Finding(subject, True, f"{words}; settle, {settle}, is enough")


def _late(lags: Lags) -> str:
    names, sizes = (f"{format_duration(lag)} late" if lag else "at once" for lag in lags)
    return f"new files {names} and new sizes {sizes}"


def node_names(backend: str, wanted: int, nodes: Sequence[str]) -> Finding:
    subject, names = f"nodes on {backend}", ", ".join(nodes)
    if len(nodes) >= wanted:
        return Finding(subject, True, f"jobd learned every name: {names}")
    words = (
        f"jobd learned {len(nodes)} of {wanted} names ({names}). Unless the batch system put the"
        " job on fewer hosts, jobd cannot tell when one of the others is down"
    )
    return Finding(subject, False, words)


def node_states(backend: str, nodes: Sequence[str], states: dict[str, str] | str) -> Finding:
    """`states` are by node, or else why the batch system gave none."""
    subject = f"node states on {backend}"
    if not isinstance(states, str):
        known = Hosts(states.items())
        if not (missing := [name for name in nodes if not known.find(name)]):
            words = ", ".join(f"{name} is {known.find(name)[0]}" for name in nodes)
            return Finding(subject, True, words)
        states = f"the batch system does not list {', '.join(missing)}"
    words = (
        f"they cannot be read ({states}), so a job that is killed there may stay unconfirmed. Let"
        " the daemon's user list the nodes, or set node_down_after"
    )
    return Finding(subject, False, words)


def other_nodes(backend: str, wanted: int, nodes: OtherNodes) -> Finding:
    subject = f"jobs_dir on all nodes of {backend}"
    if len(nodes.sharing) >= wanted:
        return Finding(subject, True, f"shared with {', '.join(sorted(nodes.sharing))}")
    if apart := sorted(nodes.reached - nodes.sharing):
        words = f"not shared with {', '.join(apart)}; mount it there, at the same path"
        return Finding(subject, False, words)
    why = nodes.complaint or f"the job reached {len(nodes.sharing)} of {wanted} hosts"
    return Finding(subject, True, f"not tested: {why}")
