"""What a person can do about a job, for `jobd show` and the status page alike."""

from jobd.client.connection import Json
from jobd.wire.states import Reason, State

_RETRY = "`jobd retry {id}` runs it again"
_READ_ERRORS = (
    "`jobd logs --stderr {id}` shows its errors. Once that is mended, `jobd retry --refresh {id}`"
    " runs it again, with its script, its inputs and your environment as they are now."
    " To change its command, submit it anew"
)
_AFTER_FAILURE = {
    Reason.MISSING_OUTPUT: (
        "see what it left in its directory, which `jobd fetch {id} . --to DIR` copies. If it wrote"
        " to another path, mend the command or --creates, and submit it anew"
    ),
    Reason.TIME_LIMIT: "`jobd retry {id} --time-limit T` runs it again with more time",
    Reason.OUT_OF_MEMORY: "`jobd retry {id} --memory SIZE` runs it again with more memory",
    Reason.NODE_FAILURE: _RETRY,
    Reason.LOST: _RETRY,
    Reason.REJECTED: f"mend what was refused, and then {_RETRY}",
    Reason.NOT_COLLECTED: f"`jobd fetch {{id}}` copies what it made, and {_RETRY}",
    Reason.DEPENDENCY: "retry the job that it was to run after, which reopens this one too",
}
_GO_FIRST = "wait, or put it before your other jobs with `jobd modify {id} --priority N`"
_WHILE_UNSENT = {
    Reason.CAPACITY: _GO_FIRST,
    Reason.THROTTLED: _GO_FIRST,
    Reason.USER_HOLD: "`jobd release {id}` lets it start",
    Reason.SYSTEM_HOLD: "ask an administrator to release it",
    Reason.DRAINED: "it can start once an administrator runs `jobd backend resume {backend}`",
}
_IN_STATE = {
    State.BLOCKED: "mend its request with `jobd modify {id}`, or try `jobd release {id}`",
    State.SUSPENDED: "`jobd resume {id}` lets it go on",
    State.ABANDONED: "it may still be running. Once you are sure that it is not, delete {workdir}",
}


def next_step(job: Json) -> str | None:
    """None if there is nothing to do, or if the daemon's own message says what."""
    if job["state"] == State.FAILED:
        text = _AFTER_FAILURE.get(job["reason"], _READ_ERRORS if job["started_at"] else _RETRY)
    elif job["state"] in (State.WAITING, State.HELD):
        text = _WHILE_UNSENT.get(job["reason"], "")
    else:
        text = _IN_STATE.get(job["state"], "")
    return text.format_map(job) or None
