"""From the store's rows to jobs, attempts and submissions."""

from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

from msgspec.json import decode
from msgspec.structs import replace

from jobd.state.job import (
    After,
    Attempt,
    ClaimedBy,
    Files,
    Holds,
    Job,
    Notice,
    Retention,
    Stop,
    Submission,
    SweepMark,
    Throttle,
    Wish,
)
from jobd.state.sql import EACH, Reading, Row, to_json
from jobd.wire.states import Reason, State, WorkdirState
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import Usage

T = TypeVar("T")

# The columns that `jobs_in` takes. Neighbours in an array differ only in the first two.
JOB_COLUMNS = "id, submitted_at, token, " + ", ".join(
    name for name in Job.__struct_fields__ if name not in ("id", "submitted_at", "attempt")
)

_cached_decode: Any = lru_cache(maxsize=4096)(decode)


def shared(text: str, kind: type[T]) -> T:
    """Decodes a frozen value, so that alike jobs share one object."""
    value: T = _cached_decode(text, type=kind)
    return value


def names_in(column: str | None) -> tuple[str, ...]:
    return decode(column, type=tuple[str, ...]) if column else ()


def usage_in(row: Row) -> Usage:
    cpu = row["cpu_seconds"]
    standard = cpu and cpu * row["cpu_factor"]
    reports = decode(row["reports"] or "{}")
    return Usage(cpu, row["wall_seconds"], row["max_rss_bytes"], standard, reports)


def jobs_in(rows: list[Row], submissions: dict[str, Submission]) -> Reading[list[Job]]:
    attempts = {}
    if ids := [row[0] for row in rows if row[2]]:
        query = f"""SELECT attempts.*, submissions.* FROM jobs
                    JOIN attempts ON job = id AND attempts.token = jobs.token
                    JOIN submissions ON submissions.token = jobs.token WHERE id IN {EACH}"""
        for row in (yield query, (to_json(ids),)):
            if row["token"] not in submissions:
                submissions[row["token"]] = submission_in(row)
            attempts[row["job"]] = _attempt(row, submissions[row["token"]])
    made: list[Job] = []
    last = None
    for row in rows:
        # Most of a large backlog is like the job before it, and a copy costs a tenth as much.
        rest = row[2:]
        if rest == last and made[-1].attrs is None and not (made[-1].attempt or made[-1].wishes):
            made.append(replace(made[-1], id=row[0], submitted_at=row[1]))
        else:
            made.append(_job(row, attempts.get(row[0])))
        last = rest
    return made


def _job(row: Row, attempt: Attempt | None) -> Job:
    return Job(
        id=row["id"],
        uid=row["uid"],
        backend=intern(row["backend"]),
        user=intern(row["user"]),
        submitted_at=row["submitted_at"],
        array_id=row["array_id"],
        throttle=row["throttle"] and shared(row["throttle"], Throttle),
        after=row["after"] and shared(row["after"], After),
        application=row["application"],
        files=Files(row["files"]),
        place=row["place"],
        serves=row["serves"],
        resources=shared(row["resources"], Resources),
        policy=shared(row["policy"], Policy),
        priority=row["priority"],
        trusted=bool(row["trusted"]),
        favored=bool(row["favored"]),
        holds=Holds(row["holds"]),
        attrs=row["attrs"] and decode(row["attrs"]),
        retries_used=row["retries_used"],
        not_before=row["not_before"],
        unproven=bool(row["unproven"]),
        wishes=decode(row["wishes"], type=tuple[Wish, ...]) if row["wishes"] else (),
        attrs_logged=row["attrs_logged"],
        state=State(row["state"]),
        reason=row["reason"] and Reason(row["reason"]),
        message=row["message"],
        number=row["number"],
        attempt=attempt,
        setbacks=row["setbacks"],
        stop=row["stop"] and decode(row["stop"], type=Stop),
        keep=bool(row["keep"]),
        workdir_identity=row["workdir_identity"],
        workdir_state=row["workdir_state"] and WorkdirState(row["workdir_state"]),
        retention=row["retention"] and Retention(row["retention"]),
        purge=bool(row["purge"]),
        untidy=bool(row["untidy"]),
        ended_at=row["ended_at"],
    )


def _attempt(row: Row, submission: Submission) -> Attempt:
    worked_out: dict[str, Any] = {
        "submission": submission,
        "claimed_by": row["claimed_by"] and ClaimedBy(row["claimed_by"]),
        "notice": row["notice"] and decode(row["notice"], type=Notice),
        "attrs_due": decode(row["attrs_due"] or "{}"),
        "nodes": names_in(row["nodes"]),
        "dead_nodes": names_in(row["dead_nodes"]),
        "reason": row["reason"] and Reason(row["reason"]),
        "usage": usage_in(row),
        "granted": row["granted"] and shared(row["granted"], Resources),
        "sweep_mark": row["sweep_mark"] and SweepMark(row["sweep_mark"]),
    }
    plain = {name: row[name] for name in Attempt.__struct_fields__ if name not in worked_out}
    return Attempt(**plain, **worked_out)


def submission_in(row: Row) -> Submission:
    return Submission(
        token=row["token"],
        backend=row["backend"],
        driver=row["driver"],
        uid=row["uid"],
        resources=shared(row["resources"], Resources),
        cpu_factor=row["cpu_factor"],
        boot_id=row["boot_id"],
        created_at=row["created_at"],
        sent=bool(row["sent"]),
        handle=row["handle"] and decode(row["handle"]),
        has_files=bool(row["has_files"]),
        place=row["place"],
        worker=row["worker"],
    )
