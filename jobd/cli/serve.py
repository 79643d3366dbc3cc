"""`jobd serve` and `jobd check`: the only commands that load the daemon."""

import os
import stat

from jobd.cli.command import JSON, TIMEOUT, Args, Command, Exit, Failure, Option, integer
from jobd.cli.connect import start_daemon
from jobd.cli.output import print_json, print_table
from jobd.client import discovery, site
from jobd.wire import places

CONFIG = Option("--config", "FILE", "default: ~/.config/jobd/config.toml, if it exists")
DETACH = Option("--detach", None, "start it in the background; do nothing if it runs")
PROBE = Option("--probe", None, "also run a job on each backend, to test jobs_dir from there")
NODES = Option("--nodes", "N", "run each batch system's probe on this many nodes", integer)
_PROBE_SECONDS = 300.0


@Command(
    usage="[--config FILE] [--detach]",
    options={"options": (CONFIG, DETACH)},
    examples=("jobd serve", "jobd serve --detach", "jobd serve --config /etc/jobd/config.toml"),
)
def serve(args: Args) -> int:
    """Run the daemon.

    It logs to stderr. Ctrl-C, SIGTERM and `jobd stop` end it, and leave jobs running.
    With no configuration it has one backend, which runs jobs on this machine.
    With --detach, which suits cron, it logs to daemon.log in its state directory, and
    the command returns once the daemon answers, or says why it could not start.
    """
    if args.detach:
        config = args.config and os.path.abspath(args.config)
        address = discovery.configured_in(config or places.user_config())
        if config and not os.path.isfile(config):
            raise Failure(f"cannot read {config}: there is no such file")
        start_daemon(address, str(address.state_dir), config)
        return Exit.DONE

    from jobd import daemon

    try:
        daemon.serve(args.config)
    except daemon.StartError as error:
        raise Failure(str(error), error.status) from None
    return Exit.DONE


@Command(
    usage="[--config FILE] [--probe [--nodes N] [--timeout T]] [--json]",
    options={"options": (CONFIG, PROBE, NODES, TIMEOUT, JSON)},
    examples=("jobd check", "jobd check --config new.toml", "jobd check --probe --nodes 2"),
)
def check(args: Args) -> int:
    """Test a configuration and its backends.

    It needs no running daemon. Exits 2 for a bad file, and 1 if something else is wrong.
    A probe disturbs no daemon, and waits 5 minutes for its jobs unless told otherwise.
    """
    from jobd import daemon

    if args.timeout is not None and not args.probe:
        raise Failure("--timeout is how long --probe waits; give both")
    if args.nodes is not None and not args.probe:
        raise Failure("--nodes is how many nodes --probe uses; give both")
    if args.nodes is not None and args.nodes < 1:
        raise Failure("--nodes must be at least 1")
    timeout = _PROBE_SECONDS if args.timeout is None else args.timeout
    rules = site.read()
    try:
        findings = daemon.check(args.config, timeout if args.probe else None, args.nodes)
    except daemon.StartError as error:
        raise Failure(str(error), error.status) from None
    if os.path.isfile(rules.path):
        findings.append(daemon.Finding("site", *_judge(rules)))
    if args.json:
        print_json([{"subject": f.subject, "ok": f.ok, "message": f.message} for f in findings])
    else:
        rows = ([f.subject, "ok" if f.ok else "failed", f.message] for f in findings)
        print_table(["SUBJECT", "STATE", "DETAIL"], rows)
    if any(finding.timed_out for finding in findings):
        return Exit.TIMED_OUT
    return Exit.DONE if all(finding.ok for finding in findings) else Exit.FAILED


def _judge(rules: site.Site) -> tuple[bool, str]:
    """Root reads the file whatever its mode, so that has to be looked at."""
    for path, needed in ((os.path.dirname(rules.path), stat.S_IXOTH), (rules.path, stat.S_IROTH)):
        if rules.path == places.SITE_FILE and not os.stat(path).st_mode & needed:
            return False, f"users cannot read {rules.path}; run `chmod o+rX {path}`"
    where = f"is on {rules.service_host}" if rules.service_host else "has no named host"
    private = "allowed" if rules.private_daemons else "forbidden"
    return True, f"{rules.path}: the service {where}, and private daemons are {private}"
