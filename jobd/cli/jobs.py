"""`jobd list` and `jobd show`, and what a dry run prints."""

from collections.abc import Callable, Iterator

from jobd.cli.command import JSON, Args, Command, Exit, Option
from jobd.cli.connect import connect
from jobd.cli.output import (
    full_name,
    local_time,
    print_fields,
    print_json,
    print_json_array,
    print_line,
    print_table,
    say,
    why,
)
from jobd.cli.selection import ONE_JOB, SELECTORS, selector
from jobd.client import paging
from jobd.client.connection import Json
from jobd.wire.states import CONFIRMED_GONE, State
from jobd.wire.units import format_duration, format_size

Fields = Iterator[tuple[str, object]]


def _run_time(job: Json) -> str | None:
    from datetime import UTC, datetime

    if not job["started_at"]:
        return None
    end = datetime.fromisoformat(job["ended_at"]) if job["ended_at"] else datetime.now(UTC)
    seconds = (end - datetime.fromisoformat(job["started_at"])).total_seconds()
    return format_duration(max(0, round(seconds)))


_COLUMNS: dict[str, Callable[[Json], object]] = {
    "ID": lambda job: job["id"],
    "NAME": full_name,
    "STATE": lambda job: job["state"],
    "BACKEND": lambda job: job["backend"],
    "TIME": _run_time,
    "REASON": why,
}


@Command(
    usage="[OPTIONS] [ID...]",
    options={
        "options": (Option("-a --all", None, "include the jobs that have ended"), JSON),
        "which jobs": SELECTORS,
    },
    examples=("jobd list", "jobd list --state failed --since 2h", "jobd list --all --json"),
)
def list_jobs(args: Args) -> int:
    """List jobs.

    Shows those that have not ended, and abandoned ones, which may still be running.
    With --all, ids or --state it shows ended jobs too.
    """
    select = selector(args)
    only_live = not (args.all or args.ids or args.state)
    if only_live:
        select["state"] = [state for state in State if state not in CONFIRMED_GONE]
    jobs = paging.jobs(connect(), select)
    if args.json:
        print_json_array(jobs)
    elif rows := [[cell(job) for cell in _COLUMNS.values()] for job in jobs]:
        print_table(list(_COLUMNS), rows)
    else:
        say("no unfinished jobs; --all shows those that have ended" if only_live else "no jobs")
    return Exit.DONE


@Command(
    usage="[--json] ID",
    options={"options": (ONE_JOB, JSON)},
    examples=("jobd show 7", "jobd show --json 7 | jq -r .workdir"),
)
def show(args: Args) -> int:
    """Show all that is known of one job."""
    job = connect().get(f"/v1/jobs/{args.id}")
    print_json(job) if args.json else print_fields(_job_fields(job))
    return Exit.DONE


def print_plans(plans: list[Json]) -> None:
    for number, plan in enumerate(plans):
        if number:
            print()
        fields = {
            "name": plan["name"],
            "jobs": plan["count"],
            "backend": plan["backend"],
            "command": _command_line(plan["command"]),
            "cwd": plan["cwd"] or "its own working directory",
        }
        print_fields([*fields.items(), *_resource_fields(plan["resources"])])
        if plan["description"]:
            print()
            for line in plan["description"].rstrip("\n").split("\n"):
                print_line(f"    {line}".expandtabs())
    say("this was a dry run, so nothing was submitted")


def _job_fields(job: Json) -> Fields:
    for key in ("id", "name", "index", "state", "reason", "message", "exit_code", "signal"):
        yield key.replace("_", " "), job[key]
    yield "command", _command_line(job["command"])
    for key in ("user", "backend", "native_id", "native_state", "host", "attempt"):
        yield key.replace("_", " "), job[key]
    yield "priority", job["priority"] or None
    yield from _resource_fields(job["resources"])
    for kind in ("label", "attr"):
        yield from ((kind, f"{key}={value}") for key, value in job[f"{kind}s"].items())
    for moment in ("submitted", "started", "ended"):
        yield moment, local_time(job[f"{moment}_at"])
    yield "used", _usage(job["usage"])
    yield "cwd", job["cwd"]
    notes = [job["workdir_state"] or "not made", *["exempt from clean-up"] * job["keep"]]
    yield "workdir", f"{job['workdir']} ({', '.join(notes)})"
    yield "stdout", job["stdout"]
    yield "stderr", job["stderr"]


def _resource_fields(resources: Json) -> Fields:
    for key, value in resources.items():
        if key == "memory":
            value = format_size(value)
        elif key == "time_limit":
            value = format_duration(value)
        elif isinstance(value, list):
            value = " ".join(value)
        yield key.replace("_", " "), value


def _usage(usage: Json) -> str | None:
    parts = (
        ("wall_seconds", format_duration, "elapsed"),
        ("cpu_seconds", format_duration, "of CPU"),
        ("max_rss_bytes", format_size, "of memory"),
    )
    known = [f"{text(usage[key])} {what}" for key, text, what in parts if usage[key] is not None]
    return ", ".join(known) or None


def _command_line(command: list[str]) -> str | None:
    import shlex

    return shlex.join(command) or None
