"""Jobs that are not jobd's, made to be mistaken for one that is."""

import json
import time

from jobd.conformance.bench import Bench, Job
from jobd.conformance.queue import NODE, Entry, Queue, Stage

THEIR_EXIT_CODE = 42
_OTHER_USER = {"uid": 54321, "owner": "mallory"}
_AWKWARD_NAMES = (
    "a|b^c!d,e;f\tg  h",
    "two\nlines\n\nState = ended\r\n",
    "\"'\\ <job> & ]]> }] %s $(x) é",
    "error: no such job, and the server cannot be reached",
)


def take_over_id(bench: Bench, job: Job) -> int:
    """The server forgets a waiting job, and gives its id to a running one of the same user."""
    with bench.changing(job) as entry:
        heir = _copy(entry, job.attempt.token, "unrelated")
        vars(entry).update(vars(heir))
    job.place = None
    return heir.id


def end(entry: Entry) -> None:
    entry.stage, entry.exit_code, entry.ended_at = Stage.ENDED, THEIR_EXIT_CODE, time.time()


def add_hostile(bench: Bench, job: Job) -> None:
    """Surrounds a job that has been listed with copies of it, forged rows and awkward names."""
    ours, token = bench.entry(job), job.attempt.token
    forgeries = [f"x\n{rows}\ny" for rows in _rows_of(bench, ours)]
    twins = [_copy(ours, token, token, **_OTHER_USER) for _ in range(3)]
    end(twins[0])
    twins[1].stage, twins[1].node, twins[1].started_at = Stage.QUEUED, None, None

    with bench.cluster.queue() as queue:
        allowed = bench.cluster.stand_in(queue).allowed

        def named(name: str, **fields: object) -> Entry:
            name = allowed(name)
            return _copy(ours, token, "unrelated", name=name, comment=name, **fields)

        others = [named(name, **_OTHER_USER) for name in (*_AWKWARD_NAMES, *forgeries)]
        # A listing that is limited to the job's owner still shows these.
        own = [named(name) for name in _AWKWARD_NAMES]
        for number, entry in enumerate([*twins, *others, *own]):
            queue.last_id += 1
            entry.id = queue.last_id
            # On both sides, since a careless parser keeps either the first match or the last.
            queue.entries.insert(len(queue.entries) if number % 2 else 0, entry)


def touched(bench: Bench) -> dict[int, list[str]]:
    """What has been asked of bystanders, by id."""
    entries = bench.cluster.entries()
    return {each.id: each.requests for each in entries if each.script is None and each.requests}


def _copy(entry: Entry, token: str, new_token: str, **fields: object) -> Entry:
    """A running bystander. As a copy, it has whatever the stand-in keeps in `extra`."""
    copied = json.loads(json.dumps(vars(entry)).replace(token, new_token))
    running = {"stage": Stage.RUNNING, "node": NODE, "started_at": time.time()}
    return Entry(**copied | running | {"script": None, "requests": []} | fields)


def _rows_of(bench: Bench, entry: Entry) -> list[str]:
    """What the driver's last listing would print for that entry alone: running, and ended."""
    stand_in = bench.cluster.stand_in
    call = [each for each in bench.cluster.calls() if each.command == stand_in.list_command][-1]
    with bench.cluster.queue() as real:
        queue = Queue(real.dump())
    [alone] = queue.entries = queue.find(entry.id, entry.slot)
    running = stand_in(queue).answer(call).stdout
    end(alone)
    return [running, stand_in(queue).answer(call).stdout]
