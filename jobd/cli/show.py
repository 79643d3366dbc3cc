"""`jobd show`, and what a dry run prints."""

from collections.abc import Iterator

from jobd.cli.command import JSON, Args, Command, Exit, Option
from jobd.cli.connect import Daemon, connect
from jobd.cli.output import local_time, print_fields, print_json, print_line, print_table, say, why
from jobd.cli.selection import ONE_JOB
from jobd.client.command_lines import command_words
from jobd.client.connection import Json
from jobd.client.next_steps import next_step
from jobd.wire.states import UNSENT, State
from jobd.wire.units import format_duration, format_size, parse_progress

Fields = Iterator[tuple[str, object]]

_NOT_STARTED = (*UNSENT, State.SUBMITTING, State.QUEUED, State.BLOCKED)
_ERROR_LINES = 10
_ERROR_SECONDS = 10  # A hung mount must not keep this command for long.


@Command(
    usage="[OPTIONS] ID",
    options={
        "options": (
            ONE_JOB,
            Option("--attempts", None, "add its attempts, even if it has had only one"),
            Option("--native", None, "add the batch system's own fields, and its usage so far"),
            JSON,
        )
    },
    examples=("jobd show 7", "jobd show --native 7", "jobd show --json 7 | jq -r .workdir"),
)
def show(args: Args) -> int:
    """Show all that is known of one job."""
    daemon, route = connect(), f"/v1/jobs/{args.id}"
    job = daemon.get(route)
    if args.attempts or (not args.json and job["attempt"] > (job["state"] not in UNSENT)):
        job["attempts"] = daemon.get_list(f"{route}/attempts")
    if args.native:
        job["native"] = daemon.get(f"{route}/native")
    if args.json:
        print_json(job)
        return Exit.DONE
    print_fields(_job_fields(job))
    if job.get("attempts"):
        print()
        headings = ["ATTEMPT", "NATIVE ID", "HOST", "STARTED", "TIME", "RESULT"]
        print_table(headings, map(_attempt_row, job["attempts"]))
    if args.native:
        print()
        used = _usage(job["native"]["usage"]) or "not known"
        print_fields([("used so far", used), *job["native"]["fields"].items()])
    if job["state"] == State.FAILED and job["started_at"]:
        _print_last_errors(daemon, job["id"])
    return Exit.DONE


def _print_last_errors(daemon: Daemon, job: int) -> None:
    from jobd.cli.failures import last_errors

    if lines := last_errors(daemon, [job], _ERROR_LINES, _ERROR_SECONDS).get(job):
        for line in ("", "last lines of standard error:", *lines):
            print_line(line)


def _attempt_row(attempt: Json) -> list[object]:
    seconds, code = attempt["usage"]["wall_seconds"], attempt["exit_code"]
    return [
        *(attempt[key] for key in ("attempt", "native_id")),
        ",".join(attempt.get("nodes", ())) or attempt["host"],
        local_time(attempt["started_at"]),
        None if seconds is None else format_duration(seconds),
        why(attempt) or (None if code is None else f"exited with code {code}"),
    ]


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
            "creates": " ".join(plan.get("creates", ())) or None,
        }
        print_fields([*fields.items(), *_resource_fields(plan["resources"])])
        if plan["description"]:
            print()
            for line in plan["description"].rstrip("\n").split("\n"):
                print_line(f"    {line}".expandtabs())
    say("this was a dry run, so nothing was submitted")


def _job_fields(job: Json) -> Fields:
    yield from ((key, job[key]) for key in ("id", "name", "index", "state"))
    if job["state"] in _NOT_STARTED:
        yield "waits for", why(job) or None
    else:
        yield from ((key, job[key]) for key in ("reason", "message"))
    yield from (("exit code", job["exit_code"]), ("signal", job["signal"]))
    yield "next step", next_step(job)
    progress = parse_progress(job["attrs"].get("progress", ""))
    yield "progress", None if progress is None else f"{round(progress, 2):g}%"
    yield "command", _command_line(command_words(job))
    for key in ("user", "backend", "native_id", "native_state", "host"):
        yield key.replace("_", " "), job[key]
    yield "worker", job.get("worker")
    yield "all nodes", " ".join(nodes) if len(nodes := job.get("nodes", ())) > 1 else None
    yield "attempt", job["attempt"]
    yield "priority", job["priority"] or None
    yield "favored", "yes" if job["favored"] else None
    yield "holds", ", ".join(job["holds"]) or None
    yield from (("after", job["after"]), ("after any", job["after_any"]))
    yield "after failure", job.get("after_failure")
    yield from _resource_fields(job["resources"])
    yield from _policy_fields(job)
    for kind in ("label", "attr"):
        yield from ((kind, f"{key}={value}") for key, value in job[f"{kind}s"].items())
    for moment in ("submitted", "started", "ended"):
        yield moment, local_time(job[f"{moment}_at"])
    yield "used", _usage(job["usage"])
    yield "cwd", job["cwd"]
    yield from (("creates", path) for path in job.get("creates", ()))
    yield "collect to", job.get("collect_to")
    notes = [job["workdir_state"] or "not made", *["exempt from clean-up"] * job["keep"]]
    yield "workdir", f"{job['workdir']} ({', '.join(notes)})"
    yield "stdout", job["stdout"]
    yield "stderr", job["stderr"]


def _policy_fields(job: Json) -> Fields:
    """Yields only the parts of the policy that bear on this job."""
    policy = job["policy"]
    if policy["retries"]:
        yield "retries", f"{job['retries_used']} of {policy['retries']} used"
        yield "retry on", ", ".join(policy["retry_on"]) or None
        yield "retry delay", format_duration(policy["retry_delay_seconds"])
        for what in ("memory", "time"):
            factor = policy[f"retry_{what}"]
            yield f"retry {what}", None if factor == 1 else f"times {factor:g}"
        yield "retry elsewhere", "yes" if policy["retry_elsewhere"] else None
    if policy["preemptible"] or job["state"] == State.VACATING:
        yield "preemptible", "yes" if policy["preemptible"] else "no"
        yield "notice signal", policy["notice_signal"] or "none"
        yield "grace", format_duration(policy["grace_seconds"])
    stall_limit = policy["stall_limit_seconds"]
    yield "stall limit", stall_limit and format_duration(stall_limit)


def _resource_fields(resources: Json) -> Fields:
    for key, value in resources.items():
        if not value:
            continue
        if key == "memory_bytes":
            yield "memory", format_size(value)
        elif key == "time_limit_seconds":
            yield "time limit", format_duration(value)
        else:
            yield key.replace("_", " "), " ".join(value) if isinstance(value, list) else value


def _usage(usage: Json) -> str | None:
    parts = (
        ("wall_seconds", format_duration, "elapsed"),
        ("cpu_seconds", format_duration, "of CPU"),
        ("max_rss_bytes", format_size, "of memory"),
    )
    known = [f"{text(usage[key])} {what}" for key, text, what in parts if usage[key] is not None]
    if usage["standard_cpu_seconds"] not in (None, usage["cpu_seconds"]):
        known.append(f"{format_duration(usage['standard_cpu_seconds'])} of standard CPU")
    known += (f"{metric} {amount:g}" for metric, amount in usage["reports"].items())
    return ", ".join(known) or None


def _command_line(command: list[str]) -> str | None:
    import shlex

    return shlex.join(command) or None
