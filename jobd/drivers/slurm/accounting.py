"""Reading sacct and sstat. They never decide an end: sacct calls a dying job cancelled."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from jobd.drivers.contract import Gone
from jobd.drivers.printed import seconds, size
from jobd.drivers.slurm import states
from jobd.wire.hosts import expand_hosts
from jobd.wire.units import parse_array
from jobd.wire.views import Usage

_FIELDS = "JobID,UID,State,ExitCode,ElapsedRaw,TotalCPU,MaxRSS,NodeList,Comment"
LIVE_FIELDS = "JobID,NTasks,AveCPU,MaxRSS"
_NEVER_SAMPLED = 1e15  # Before its first sample, a step has a time of about 2**64.


class Record(Struct, frozen=True):
    state: str
    status: int  # As a wait status.
    usage: Usage
    nodes: tuple[str, ...]


Key = tuple[str, int, str]  # The native id, the owner and the mark, since ids are reused.


def fields(version: str) -> str:
    """A job's comment can be changed, but not the command line that submitted it."""
    return _FIELDS.replace("Comment", "SubmitLine") if version >= "21.08" else _FIELDS


def explained(end: Gone, record: Record | None, claimed: bool) -> Gone:
    """The live queue outranks history, so an outcome that it gave only gains the usage."""
    if record is None:
        return end
    outcome = end.outcome or states.outcome(record.state, record.status, claimed)
    return replace(
        end,
        outcome=replace(outcome, usage=record.usage),
        native_state=end.native_state or record.state,
        nodes=end.nodes or record.nodes,
    )


def records(text: str, separator: str) -> dict[Key, Record]:
    """The jobs that have ended, without any that cannot be understood."""
    found: dict[Key, Record] = {}
    for job, steps in _jobs(text, separator):
        identity, uid, state, exit_code, elapsed, cpu, _, node_list, named = job
        marks = set(re.findall(r"(?<![^\s=/])jobd-\w+(?!\S)", named)) or {named}
        state = state.partition(" ")[0]  # As in "CANCELLED by 0".
        with suppress(ValueError):
            code, signal = map(int, exit_code.split(":"))
            peak = max((size(step[6]) or 0 for step in steps), default=0)
            # Until the steps have been recorded, the job's time reads as zero.
            usage = Usage(seconds(cpu), float(elapsed), peak or None) if steps else Usage()
            nodes = () if node_list == "None assigned" else expand_hosts(node_list)
            if state in states.ENDINGS and all(step[2] != "RUNNING" for step in steps):
                record = Record(state, signal or code << 8, usage, nodes)
                for each, mark in product(_unfolded(identity), marks):
                    found[each, int(uid), mark] = record
    return found


def _jobs(text: str, separator: str) -> list[tuple[list[str], list[list[str]]]]:
    """Each job's fields, with those of its steps, which alone tell of memory."""
    jobs: list[tuple[list[str], list[list[str]]]] = []
    for line in text.split("\n"):
        if len(fields := line.split(separator)) != len(_FIELDS.split(",")):
            continue
        job, is_step, _ = fields[0].partition(".")
        if not is_step:
            jobs.append((fields, []))
        elif jobs and jobs[-1][0][0] == job:
            jobs[-1][1].append(fields)
    return jobs


def live_usage(text: str) -> dict[str, Usage]:
    """From sstat: the sum of each job's running steps, by the id that it prints."""
    found: dict[str, Usage] = {}
    for line in text.splitlines():
        with suppress(ValueError):
            step, tasks, average, memory = line.split("|")
            job, each = step.partition(".")[0], seconds(average)
            if each is not None and (cpu := each * int(tasks)) < _NEVER_SAMPLED:
                before = found.get(job, Usage())
                peak = max(before.max_rss_bytes or 0, size(memory) or 0)
                found[job] = Usage((before.cpu_seconds or 0) + cpu, max_rss_bytes=peak or None)
    return found


def _unfolded(identity: str) -> Iterator[str]:
    if folded := re.fullmatch(r"([0-9]+)_\[(.*)\]", identity):
        yield from (f"{folded[1]}_{task}" for task in parse_array(folded[2])[0])
    else:
        yield identity
