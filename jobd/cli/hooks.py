"""`jobd hook`."""

from jobd.cli import spec_files
from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option, integer
from jobd.cli.connect import connect
from jobd.cli.output import print_json_array, print_line, print_table, say
from jobd.client.connection import Json, quote
from jobd.wire.units import format_duration

_NAME = Option("name", "NAME", "the hook's name")
_EVENTS = (
    "submit", "pre_modify", "pre_cleanup", "pre_management", "transition", "management",
    "preempt_rank",
)  # fmt: skip


@Command(usage="[--json]", options={"options": (JSON,)}, examples=("jobd hook list",))
def list_hooks(args: Args) -> int:
    """List the hooks, in the order in which they run."""

    def row(hook: Json) -> list[object]:
        timeout = format_duration(hook["timeout_seconds"])
        state, source = "enabled" if hook["enabled"] else "disabled", hook["path"] or "imported"
        return [hook["name"], hook["event"], hook["order"], timeout, state, source]

    hooks = connect().get_list("/v1/hooks")
    if args.json:
        print_json_array(hooks)
    elif hooks:
        print_table(["NAME", "EVENT", "ORDER", "TIMEOUT", "STATE", "SOURCE"], map(row, hooks))
    else:
        say("no hooks")
    return Exit.DONE


@Command(
    usage="NAME FILE --event EVENT [OPTIONS]",
    options={
        "options": (
            _NAME,
            Option("file", "FILE", "Python that defines hook(event); - is stdin"),
            Option("--event", "EVENT", ", ".join(_EVENTS), offers=_EVENTS),
            Option("--order", "N", "lower runs first, from 1 to 1000 (default: 1)", integer),
            Option("--timeout", "T", "for each call (default: 30s)"),
        )
    },
    examples=("jobd hook import quota quota.py --event submit --timeout 5s",),
)
def import_hook(args: Args) -> int:
    """Store a copy of a hook, and start calling it.

    It replaces an imported hook of the same name. A file that does not load is refused.
    """
    if args.event not in _EVENTS:
        raise Failure(f"--event must be one of {', '.join(_EVENTS)}")
    given = {key: getattr(args, key) for key in ("event", "order", "timeout")}
    body = {key: value for key, value in given.items() if value is not None}
    return _change(args.name, "import", "imported", source=spec_files.read_text(args.file), **body)


@Command(usage="NAME", options={"options": (_NAME,)}, examples=("jobd hook enable quota",))
def enable(args: Args) -> int:
    """Call a disabled hook again."""
    return _change(args.name, "enable", "enabled")


@Command(usage="NAME", options={"options": (_NAME,)}, examples=("jobd hook disable quota",))
def disable(args: Args) -> int:
    """Stop calling a hook."""
    return _change(args.name, "disable", "disabled")


@Command(usage="NAME", options={"options": (_NAME,)}, examples=("jobd hook delete quota",))
def delete(args: Args) -> int:
    """Remove an imported hook."""
    return _change(args.name, "delete", "deleted")


def _change(name: str, verb: str, done: str, **body: object) -> Exit:
    if not name:
        raise Failure("the hook's name is empty")
    connect().post_for_list(f"/v1/hooks/{quote(name)}/{verb}", body)
    print_line(f"hook {name}: {done}")
    return Exit.DONE
