"""The table of `jobd list` on a terminal, which has one row for each submission."""

from jobd.cli import columns
from jobd.cli.connect import Daemon
from jobd.cli.output import print_table, say, tally
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.steps import iterate
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import CONFIRMED_GONE, FINAL, State

# A submission is shown in the first of these that any of its jobs is in.
_TELLING_STATES = (
    State.RUNNING,
    State.QUEUED,
    *(state for state in State if state not in FINAL),
    *(State.ABANDONED, State.FAILED, State.CANCELLED, State.SUCCEEDED),
)


def print_folded(daemon: Daemon, select: Json, only_live: bool) -> bool:
    """Prints nothing, and returns False, if there is nothing to fold."""
    try:
        found = paging.items(daemon.link, "/v1/batches", "batches", select, live=int(only_live))
        batches = list(iterate(found))
    except JobdError as error:
        if error.code is Code.UNSUPPORTED:
            return False  # An older daemon cannot sum them up.
        raise
    folded = [batch for batch in batches if _size(batch) > 1]
    if not folded:
        return False
    print_table(*columns.without_unused(columns.DEFAULT, [*map(_row, batches)]))
    short = [batch["ids"] for batch in folded if "," not in batch["ids"]]
    say(f"`jobd list {short[-1] if short else 'IDS'}` or --unfold gives each job a row")
    return True


def _size(batch: Json) -> int:
    return int(sum(batch["counts"].values()))


def _row(batch: Json) -> list[object]:
    if _size(batch) == 1:
        return [column.cell(batch["first"]) for column in columns.DEFAULT]
    counts = {str(state): batch["counts"][state] for state in State if state in batch["counts"]}
    ended = sum(count for state, count in counts.items() if state in CONFIRMED_GONE)
    cells = {
        "ID": batch["ids"],
        "NAME": batch["name"],
        "STATE": next(state for state in _TELLING_STATES if state in counts),
        "BACKEND": batch["first"]["backend"],
        "PROGRESS": columns.bar(100 * ended / _size(batch)),
        "REASON": tally(counts),
    }
    return [cells.get(column.heading) for column in columns.DEFAULT]
