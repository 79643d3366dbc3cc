"""`jobd status`, `jobd stop` and `jobd reload`."""

import time

from jobd import __version__
from jobd.cli.backends import print_backends
from jobd.cli.command import JSON, TIMEOUT, Args, Command, Exit
from jobd.cli.connect import connect
from jobd.cli.events import what_was_done
from jobd.cli.output import print_fields, print_json, print_json_array, print_line, say
from jobd.client.connection import REPLY_SECONDS, Json, ReplyLost
from jobd.client.retrying import deadline_in, time_left
from jobd.client.steps import run
from jobd.wire.states import FINAL
from jobd.wire.units import format_duration


@Command(usage="[--json]", options={"options": (JSON,)}, examples=("jobd status",))
def status(args: Args) -> int:
    """Show the daemon's version and health, and its backends.

    Exits 1 if it is not healthy, and 3 if it does not answer.
    """
    daemon = connect(revive=False)
    found = daemon.get("/v1/status")
    if args.json:
        print_json(found)
        return Exit.DONE if found["healthy"] else Exit.FAILED
    differs = f" (this command is {__version__})" if found["version"] != __version__ else ""
    print_fields(
        [
            ("state", "healthy" if found["healthy"] else "unhealthy"),
            *(("problem", problem) for problem in found["problems"]),
            *(("notice", notice) for notice in found.get("notices", ())),
            ("version", found["version"] + differs),
            ("process", f"{found['pid']} on {found['host']}"),
            ("uptime", format_duration(round(found["uptime_seconds"]))),
            ("socket", daemon.connection.path),
            ("state dir", found["state_dir"]),
            ("jobs dir", found["jobs_dir"]),
        ]
    )
    print()
    print_backends(found["backends"], found.get("former_backends"))
    # An older daemon learns no caps.
    caps = [(each["name"], cap) for each in found["backends"] for cap in each.get("queue_caps", ())]
    if caps:
        print()
    for backend, cap in caps:
        print_line(_about_cap(backend, cap))
    return Exit.DONE if found["healthy"] else Exit.FAILED


def _about_cap(backend: str, cap: Json) -> str:
    most = f"at most {cap['jobs']:,}" if cap["jobs"] else "no more"
    scope = "".join(f" for {name} {cap[name]}" for name in ("queue", "account") if cap[name])
    return (
        f"{backend} takes {most} of {cap['user']}'s jobs{scope} just now; the rest wait in jobd,"
        f" and are sent as room appears ({cap['message']})"
    )


@Command(usage="[--timeout T]", options={"options": (TIMEOUT,)}, examples=("jobd stop",))
def stop(args: Args) -> int:
    """Stop the daemon, and leave its jobs running.

    Returns once its process has gone. The next daemon finds out how the jobs fared.
    After this, only a submission or `jobd serve` starts your own daemon again.
    """
    deadline = deadline_in(args.timeout)
    patience = min(max(time_left(deadline), 1), REPLY_SECONDS)
    link = connect().link
    try:
        found = run(link.stop(dict, reply_seconds=patience))
    except ReplyLost as error:
        if time_left(deadline):
            raise
        raise TimeoutError(error.message) from None
    while link.address.has_process(found["pid"]):
        if not time_left(deadline):
            raise TimeoutError(f"the daemon (pid {found['pid']}) is still stopping")
        time.sleep(0.02)
    jobs = (item for backend in found["backends"] for item in backend["jobs"].items())
    left = sum(count for state, count in jobs if state not in FINAL)
    unfinished = f", leaving {left:,} unfinished job{'s' * (left != 1)}" if left else ""
    say(f"stopped the daemon (pid {found['pid']}){unfinished}")
    return Exit.DONE


@Command(usage="[--json]", options={"options": (JSON,)}, examples=("jobd reload",))
def reload(args: Args) -> int:
    """Reread the configuration, and say what changed.

    A bad file leaves the old settings in force.
    """
    changes = connect(revive=False).post_for_list("/v1/reload", {})
    if args.json:
        print_json_array(changes)
    else:
        for change in changes:
            print_line(what_was_done(change))
        say("reloaded" if changes else "reloaded; nothing had changed")
    return Exit.DONE
