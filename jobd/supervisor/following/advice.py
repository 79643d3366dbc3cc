"""What a job that is not moving says: why, and what to do next."""

from jobd.config import BackendSettings
from jobd.drivers.contract import Health, NodeSurvey
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.trail import Trail
from jobd.wire.states import Reason
from jobd.wire.units import format_duration

_MOST_NAMED = 5
_RUN_CHECK = "jobd keeps asking, and `jobd check` shows what fails"


def backend_down(name: str, trouble: str) -> str:
    return f"backend {name} cannot be read: {trouble}. Nothing is lost: {_RUN_CHECK}"


def jobs_dir_unavailable(trouble: str, is_remote: bool) -> str:
    if is_remote:  # The link is then the likelier cause.
        return f"{trouble}. jobd goes on by itself once it can reach the cluster and its jobs_dir"
    return f"{trouble}. Mount jobs_dir or mend its file server, and jobd goes on by itself"


def not_listed(settings: BackendSettings) -> str:
    return (
        "the batch system does not list it. There is nothing to do: unless it turns up within"
        f" {format_duration(settings.settle)}, jobd sends it again"
    )


def unconfirmed(doubt: Reason, trail: Trail, backend: BackendInfo) -> str:
    """For each doubt that `Proof` can be left with."""
    if doubt is Reason.NODE_DOWN:
        return _nodes_in_doubt(trail, backend.traits.on_this_host)
    if doubt is Reason.BACKEND_DOWN:
        why = trail.proof.findings.cannot_tell
        return (
            f"it is gone, but its nodes' states cannot be read: {why}; {_RUN_CHECK}. If that"
            " lasts, `jobd node dead` or node_down_after ends the wait"
        )
    if doubt is Reason.LOCK_HELD:
        host = trail.attempt.host
        crashed = f". If {host} has crashed, run `jobd node dead {host}`"
        return (
            "the batch system says that it is gone, but a process still holds its lock. On its"
            " host, `fuser -v` on the .LOCK in its job directory names the process to end"
            + (crashed if host and not backend.traits.on_this_host else "")
        )
    why = "a node may just have returned" if trail.markers.exit else "with no exit marker"
    settle = format_duration(backend.settings.settle)
    return f"it is gone, but {why}. There is nothing to do: jobd looks again after {settle}"


def _nodes_in_doubt(trail: Trail, local: bool) -> str:
    """It speaks of the worst of them."""
    findings, survey = trail.proof.findings, trail.proof.survey
    hidden = survey.hidden if isinstance(survey, NodeSurvey) else None
    health = max(findings.doubted.values(), key=list(Health).index)
    names = [name for name, each in findings.doubted.items() if each is health and name]
    shown = ",".join(names[:_MOST_NAMED])
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    nodes = f"node{'s' * (len(names) > 1)} {shown}{more}"
    if not names:
        nodes = "a node that it ran on"
    elif names[0] in trail.attempt.nodes:
        nodes = f"its {nodes}"
    else:
        nodes = f"{nodes}, where it may have run,"
    if local or not names:
        remedy = "set node_down_after, or give up with `jobd abandon`"
    else:
        remedy = f"run `jobd node dead {shown}` as the daemon's administrator"
    if health is Health.DOWN:
        return (
            f"{nodes} {'are' if len(names) > 1 else 'is'} down, so its processes may be alive."
            f" jobd goes on when the node is back; once it is known to be off, {remedy}"
        )
    if health is Health.COULD_NOT_KILL:
        return (
            f"the batch system could not kill processes on {nodes}. jobd goes on when the node is"
            f" rebooted or resumed; once they are known to be dead, {remedy}"
        )
    why = f"the site hides it ({hidden})" if hidden else "the batch system no longer lists it"
    return (
        f"the state of {nodes} cannot be seen, since {why}."
        f" Once nothing of the job is known to run there, {remedy}"
    )
