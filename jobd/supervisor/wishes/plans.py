"""What an operation would do to one job. Making a plan changes nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobd.drivers.contract import Action
from jobd.state.job import Job
from jobd.wire.errors import Code, JobdError
from jobd.wire.terms import Resources
from jobd.wire.views import ErrorView

MAY_STILL_RUN = "was abandoned, so it may still be running"


class Plan(NamedTuple):
    apply: Callable[[], object] | None = None  # This changes jobd's own books.
    actions: Sequence[Action] = ()  # The backend has to carry these out first, in order.
    resources: Resources | None = None  # Hooks and the driver have to have agreed to these.
    note: str | None = None  # For the history, where no change of state will tell.
    moves: bool = False  # The resources name another queue, which must be taking jobs.
    # The job has to move before the rest can be planned. `apply` is then what sets it moving.
    wait: bool = False
    # It stops or thaws the job, and so overrules an order for the whole backend.
    overrules_sweep: bool = False


def wrong_state(job: Job, why: str) -> JobdError:
    return JobdError(Code.WRONG_STATE, f"is {job.state}; {why}")


def require_approval(plan: Plan, approved: object) -> None:
    """The route asks hooks and the driver again about a job that is refused in this way."""
    if plan.resources not in (None, approved):
        raise JobdError(Code.CONFLICT, "kept changing meanwhile; try again")


def error_for(job: Job, refusal: JobdError) -> ErrorView:
    """A planner's refusals are worded to follow the job's name."""
    return ErrorView(refusal.code, f"job {job.id} {refusal.message}")
