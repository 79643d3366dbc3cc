"""What the agents are told for staging, collecting and notifying, from what the store has."""

from collections.abc import Mapping, Sequence

from msgspec.json import decode

from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Staged, Transfer
from jobd.state.job import Notification, Surroundings
from jobd.state.reads import Content
from jobd.state.sql import Row
from jobd.supervisor.common.messages import Errand
from jobd.wire.placeholders import with_numbers
from jobd.wire.states import State
from jobd.wire.units import format_ids


def transfer(errand: Errand, content: Content, baseline: Row | None, here: Layout) -> Transfer:
    recipe = content.jobs[errand.job]
    of, numbers = recipe.description, (errand.job, errand.attempt, recipe.array_index)
    around = decode(content.blobs[of.surroundings] if of.surroundings else "{}", type=Surroundings)
    return Transfer(
        job=errand.job,
        token=errand.token,
        cwd=of.cwd,
        inputs=tuple(with_numbers(each, *numbers) for each in of.inputs),
        uploads=here.uploads(recipe.owner),
        creates=tuple(with_numbers(each, *numbers) for each in of.creates),
        collect_to=of.collect_to,
        umask=0o022 if around.umask is None else around.umask,
        earlier=baseline and _staged(baseline),
        # Until it has run, what it runs after may have been retried, and have made them anew.
        renews=bool(baseline and (baseline["renew"] or errand.attempt == 1)),
        cursor=errand.cursor,
        give_up=errand.give_up,
        cancelled=errand.cancelled,
    )


def _staged(row: Row) -> Staged:
    return Staged(row["inputs"], decode(row["before"] or "[]"), decode(row["copies"] or "[]"))


def notify_command(asked: Notification) -> list[str]:
    """The news is worth more than the directory, so it runs even if that has gone."""
    return ["/bin/sh", "-c", 'cd -- "$1"; exec /bin/sh -c "$0"', asked.command, asked.cwd or "/"]


def summary(ends: Mapping[State, Sequence[int]]) -> str:
    states = [state for state in State if state in ends]
    ids = [job for state in states for job in ends[state]]
    counts = ", ".join(f"{len(ends[state])} {state}" for state in states)
    lines = [f"{'Job' if len(ids) == 1 else 'Jobs'} {format_ids(ids)} ended: {counts}"]
    lines += [f"{state}: {format_ids(ends[state])}" for state in states]
    return "\n".join(lines) + "\n"
