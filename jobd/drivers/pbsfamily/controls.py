"""The commands that carry out an action, and whom their complaints are about."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from jobd.drivers.contract import Action, Verb
from jobd.drivers.directives import identifier
from jobd.drivers.pbsfamily import node, options
from jobd.drivers.pbsfamily.dialect import Dialect, Fields, Options
from jobd.drivers.pbsfamily.queue import JobId, unlisted_subjob
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import Plan, Request, plan_each
from jobd.host.commands import Completed
from jobd.wire.directives import single_line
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
_PRIVILEGED = {Verb.SYSTEM_HOLD, Verb.SYSTEM_RELEASE, Verb.SUSPEND, Verb.RESUME, Verb.START}
# These commands take an array, but not one of its subjobs.
_WHOLE_ARRAYS = {"qhold", "qrls", "qalter", "qmove"}
_GOALS = {Verb.SUSPEND: "S", Verb.RESUME: "R"}
_SHAPE = ("select", "place", "nodes")
_TOO_LATE = "Unknown Job Id|nonexistent job id|Job has finished|invalid for state of job"


def plan(
    action: Action, rows: Collection[Row[Fields]], listed: Rows[Fields], dialect: Dialect
) -> Plan[Fields]:
    verb, shared = action.verb, listed.shared_arrays(rows)

    def requests(row: Row[Fields]) -> list[Request]:
        if why := unlisted_subjob(row):
            raise ValueError(why)
        lines = commands(action, row, dialect)
        if row.slot is not None and any(line[0] in _WHOLE_ARRAYS for line in lines):
            if row.progress is not Progress.WAITING:
                raise ValueError(f"PBS cannot {verb} a subjob that has started")
            # An array that no listing shows may have other subjobs waiting.
            if row.job in shared or not listed.in_job(row.job):
                array = JobId.parse(row.native_id).part()
                raise ValueError(
                    f"PBS can {verb} the waiting jobs of the array {array} only all together"
                )
        return [Request(line, as_owner=verb not in _PRIVILEGED) for line in lines]

    return plan_each(rows, requests)


def commands(action: Action, row: Row[Fields], dialect: Dialect) -> list[Command]:
    """Raises ValueError for what cannot be asked."""
    match action.verb:
        case Verb.SIGNAL if row.owner == "root" and not dialect.watches_root:
            raise ValueError(f"{dialect.name} takes a job of root's for ended once it signals it")
        case Verb.SIGNAL if row.facts.get("Shell_Path_List") == node.LOGIN_SHELL:
            why = "jobs_dir would need a path of only letters, digits and _./+-"
            raise ValueError(f"a signal would kill its login shell, and the job with it; {why}")
        case Verb.SIGNAL:
            return [("qsig", "-s", f"SIG{action.signal}")]
        case Verb.SUSPEND | Verb.RESUME if row.facts.get("job_state") == _GOALS[action.verb]:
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


def _changes(action: Action, row: Row[Fields], dialect: Dialect) -> Options:
    """CPUs and the like are parts of one resource, whose other parts have to be given again."""
    fields = ((name, row.facts.get(f"Resource_List.{name}")) for name in _SHAPE)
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


def targets(program: str, rows: Sequence[Row[Fields]]) -> dict[str, list[Row[Fields]]]:
    """The ids to give that program, each with the rows that it stands for."""
    ids: dict[str, list[Row[Fields]]] = {}
    arrays: defaultdict[str, dict[int, Row[Fields]]] = defaultdict(dict)
    for row in rows:
        if row.slot is not None and program in ("qdel", *_WHOLE_ARRAYS):
            arrays[JobId.parse(row.native_id).part()][row.slot] = row
        else:
            ids[row.native_id] = [row]
    for name, subjobs in arrays.items():
        if program in _WHOLE_ARRAYS:
            ids[name] = list(subjobs.values())
            continue
        for span in format_ids(subjobs).split(","):  # qdel takes `70[3-9]`, but no commas.
            first, _, last = span.partition("-")
            slots = range(int(first), int(last or first) + 1)
            ids[JobId.parse(name).part(span)] = [subjobs[slot] for slot in slots]
    return ids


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
