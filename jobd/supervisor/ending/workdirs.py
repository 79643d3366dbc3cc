"""The one gate for deletion: a working directory's states, and when it may go or be used. Pure.

The two questions at the end close the race between a removal and a job that uses the directory.
A directory is committed as `removing` before anyone asks whether it may go. A job that became live
before that commit is then seen, and keeps the directory. One that comes after it is refused.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from jobd.state.job import Job
from jobd.state.machine import IllegalMove
from jobd.state.reads import RemovalFacts
from jobd.wire.states import CONFIRMED_GONE, WorkdirState


class WorkdirEvent(StrEnum):
    PREPARED = "prepared"  # The directory has been made, or may have been.
    JOB_ENDED = "job ended"
    JOB_RETRIED = "job retried"
    JOB_MOVED = "job moved"  # To another place. Its directory here stays, and is jobd's no more.
    REMOVAL_BEGUN = "removal begun"
    REMOVAL_DONE = "removal done"
    LEFT_ALONE = "left alone"  # It was to go only if it was empty and unused.


_KEPT, _REMOVING, _REMOVED = WorkdirState.KEPT, WorkdirState.REMOVING, WorkdirState.REMOVED

# None means that there is no directory yet. A pair that is not listed is refused.
MOVES: dict[WorkdirState | None, dict[WorkdirEvent, WorkdirState | None]] = {
    None: {
        WorkdirEvent.PREPARED: _KEPT,
        WorkdirEvent.JOB_ENDED: _REMOVED,
        WorkdirEvent.JOB_MOVED: None,
    },
    _KEPT: {
        WorkdirEvent.PREPARED: _KEPT,
        WorkdirEvent.JOB_ENDED: _KEPT,
        WorkdirEvent.JOB_RETRIED: _KEPT,
        WorkdirEvent.JOB_MOVED: None,
        WorkdirEvent.REMOVAL_BEGUN: _REMOVING,
    },
    _REMOVING: {
        WorkdirEvent.REMOVAL_BEGUN: _REMOVING,
        WorkdirEvent.REMOVAL_DONE: _REMOVED,
        WorkdirEvent.LEFT_ALONE: _KEPT,
    },
    # Its logs are still there, and `jobd remove` comes back for those.
    _REMOVED: {WorkdirEvent.REMOVAL_BEGUN: _REMOVING, WorkdirEvent.JOB_RETRIED: None},
}


def move(job: Job, event: WorkdirEvent) -> None:
    """Nothing else changes a job's `workdir_state`."""
    moves = MOVES[job.workdir_state]
    if event not in moves or (moves[event] is _REMOVING and job.state not in CONFIRMED_GONE):
        where = f"a directory that is {job.workdir_state}, of a job that is {job.state},"
        raise IllegalMove(f"{where} has no move for: {event}")
    job.workdir_state = moves[event]


def why_it_must_stay(facts: RemovalFacts) -> str | None:
    """Asked just before every deletion, of what is committed and not of what is in memory."""
    gone = facts.state in CONFIRMED_GONE and not facts.unconfirmed_attempts
    if not gone or facts.workdir_state is not _REMOVING:
        return "the store does not show every attempt as confirmed gone"
    if facts.used_by is not None:
        return f"job {facts.used_by} uses it, and is not confirmed gone"
    return None


def why_unusable(uid: int, directories: Iterable[int], jobs: Mapping[int, Job]) -> str | None:
    """Asked before a job of that user's becomes live, with the jobs whose directories it uses.

    `jobs` are those in memory, where a job stays for as long as its directory is being removed.
    """
    for owner in map(jobs.get, directories):
        if owner is not None and owner.uid == uid and owner.workdir_state is _REMOVING:
            return f"it uses the working directory of job {owner.id}, which is being removed"
    return None
