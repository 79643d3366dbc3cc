"""`jobd serve` and `jobd check`: the only commands that load the daemon."""

from jobd.cli.command import JSON, Args, Command, Exit, Failure, Option
from jobd.cli.output import print_json, print_table

CONFIG = Option("--config", "FILE", "default: ~/.config/jobd/config.toml, if it exists")


@Command(
    usage="[--config FILE]",
    options={"options": (CONFIG,)},
    examples=("jobd serve", "jobd serve --config /etc/jobd/config.toml"),
)
def serve(args: Args) -> int:
    """Run the daemon in the foreground.

    It logs to stderr. Ctrl-C, SIGTERM and `jobd stop` end it, and leave jobs running.
    With no configuration it has one backend, which runs jobs on this machine.
    """
    from jobd import daemon

    try:
        daemon.serve(args.config)
    except daemon.StartError as error:
        raise Failure(str(error), error.status) from None
    return Exit.DONE


@Command(
    usage="[--config FILE] [--json]",
    options={"options": (CONFIG, JSON)},
    examples=("jobd check", "jobd check --config new.toml"),
)
def check(args: Args) -> int:
    """Test a configuration and its backends.

    It needs no running daemon. Exits 2 for a bad file, and 1 if something else is wrong.
    """
    from jobd import daemon

    try:
        findings = daemon.check(args.config)
    except daemon.StartError as error:
        raise Failure(str(error), error.status) from None
    if args.json:
        print_json([{"subject": f.subject, "ok": f.ok, "message": f.message} for f in findings])
    else:
        rows = ([f.subject, "ok" if f.ok else "failed", f.message] for f in findings)
        print_table(["SUBJECT", "STATE", "DETAIL"], rows)
    return Exit.DONE if all(finding.ok for finding in findings) else Exit.FAILED
