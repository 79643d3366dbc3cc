"""The commands that carry out an action, and whom their complaints are about."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from jobd.drivers.contract import Action, Verb
from jobd.drivers.directives import identifier, single_line
from jobd.drivers.pbsfamily import node, options, states
from jobd.drivers.pbsfamily.dialect import Dialect, Options
from jobd.drivers.pbsfamily.queue import JobId, Row, Sightings
from jobd.host.commands import Completed
from jobd.wire.units import format_ids

Command = tuple[str, ...]  # It is followed by ids.

_FIXED = {
    Verb.CANCEL: ("qdel",),
    Verb.HOLD: ("qhold", "-h", "u"),
    Verb.RELEASE: ("qrls", "-h", "u"),
    Verb.SYSTEM_HOLD: ("qhold", "-h", "s"),
    Verb.SYSTEM_RELEASE: ("qrls", "-h", "s"),
    Verb.SUSPEND: ("qsig", "-s", "suspend"),
    Verb.RESUME: ("qsig", "-s", "resume"),
    Verb.START: ("qrun",),
}
VERBS = frozenset({*_FIXED, Verb.SIGNAL, Verb.PRIORITY, Verb.MODIFY})
# The server allows these only to its managers, which the daemon may be and an owner is not.
PRIVILEGED = {Verb.SYSTEM_HOLD, Verb.SYSTEM_RELEASE, Verb.SUSPEND, Verb.RESUME, Verb.START}
# These commands take an array, but not one of its subjobs.
_WHOLE_ARRAYS = {*VERBS} - {Verb.CANCEL, Verb.SUSPEND, Verb.RESUME, Verb.SIGNAL, Verb.START}
_GOALS = {Verb.SUSPEND: "S", Verb.RESUME: "R"}
_SHAPE = ("select", "place", "nodes")
_TOO_LATE = "Unknown Job Id|nonexistent job id|Job has finished|invalid for state of job"


def commands(action: Action, row: Row, dialect: Dialect) -> list[Command]:
    """Raises ValueError for what cannot be asked."""
    match action.verb:
        case Verb.SIGNAL if row.owner == "root" and not dialect.watches_root:
            raise ValueError(f"{dialect.name} takes a job of root's for ended once it signals it")
        case Verb.SIGNAL if row.fields.get("Shell_Path_List") == node.LOGIN_SHELL:
            why = "jobs_dir would need a path of only letters, digits and _./+-"
            raise ValueError(f"a signal would kill its login shell, and the job with it; {why}")
        case Verb.SIGNAL:
            return [("qsig", "-s", f"SIG{action.signal}")]
        case Verb.SUSPEND | Verb.RESUME if row.state == _GOALS[action.verb]:
            return []  # The server would refuse.
        case Verb.PRIORITY:
            return [_qalter(options.of_priority(action.priority))]
        case Verb.MODIFY:
            changes = options.permitted(_changes(action, row, dialect), dialect)
            move = [("qmove", changes.pop("-q"))] if "-q" in changes else []
            return [_qalter(changes), *move] if changes else [*move]
        case Verb.START if action.nodes:
            nodes = (dialect.node_form % identifier("node", name) for name in action.nodes)
            return [("qrun", "-H", "+".join(nodes))]
    return [_FIXED[action.verb]]


def _changes(action: Action, row: Row, dialect: Dialect) -> Options:
    """CPUs and the like are parts of one resource, whose other parts have to be given again."""
    fields = ((name, row.fields.get(f"Resource_List.{name}")) for name in _SHAPE)
    before = {f"-l {name}": value for name, value in fields if value}
    after = options.with_spec(before, action.resources, dialect)
    changes = {key: value for key, value in after.items() if value != before.get(key)}
    for name, value in action.native.items():
        resource = identifier("setting", name).removeprefix("Resource_List.")
        changes[f"-W {name}" if resource == name else f"-l {resource}"] = single_line(
            f"{name} value", value
        )
    return changes


def _qalter(changes: Options) -> Command:
    return ("qalter", *(word for option in options.arguments(changes) for word in option))


def targets(
    verb: Verb, rows: Sequence[tuple[Row, int]], seen: Sightings
) -> tuple[dict[str, list[int]], dict[int, str]]:
    """From rows and their jobs: the jobs that each id stands for, and those that none can."""
    ids: defaultdict[str, list[int]] = defaultdict(list)
    refusals: dict[int, str] = {}
    arrays: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for row, job in rows:
        if row.id.index is None or verb not in (Verb.CANCEL, *_WHOLE_ARRAYS):
            ids[str(row.id)].append(job)
        elif verb is Verb.CANCEL or row.state in states.WAITING:
            arrays[row.id.part()][row.id.index] = job
        else:
            refusals[job] = f"PBS cannot {verb} a subjob that has started"
    for name, jobs in arrays.items():
        array = JobId.parse(name)
        if verb is Verb.CANCEL:
            ids.update(_ranges(array, jobs))
        elif jobs.keys() >= seen.waiting_subjobs(array):
            ids[name] = list(jobs.values())
        else:
            why = f"PBS can {verb} the waiting jobs of the array {name} only all together"
            refusals |= dict.fromkeys(jobs.values(), why)
    return ids, refusals


def _ranges(array: JobId, jobs: Mapping[int, int]) -> Iterator[tuple[str, list[int]]]:
    """qdel takes `70[3-9]`, but no commas."""
    for span in format_ids(jobs).split(","):
        first, _, last = span.partition("-")
        yield array.part(span), [jobs[index] for index in range(int(first), int(last or first) + 1)]


def failures(verb: Verb, done: Completed, ids: Sequence[str]) -> dict[str, str]:
    """By id. These commands go on after an error, and their status tells only of one."""
    lines = [line.strip() for line in done.stderr.splitlines() if line.strip()]
    if not lines:
        return dict.fromkeys(ids, done.complaint) if done.status else {}
    if verb is Verb.CANCEL:
        lines = [line for line in lines if not re.search(_TOO_LATE, line)]
    named = {line.split()[-1]: line for line in lines}
    if named.keys() <= set(ids):
        return named
    return dict.fromkeys(ids, done.complaint) if done.status else {}
