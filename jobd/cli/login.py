"""`jobd login`: giving the daemon a login that takes a password or a second factor."""

import os
import subprocess

from jobd.cli.command import Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect_patiently
from jobd.cli.output import print_line
from jobd.client.connection import Json, quote
from jobd.wire import login as ssh
from jobd.wire.places import backend_folder


@Command(
    usage="BACKEND",
    options={"options": (Option("backend", "BACKEND", "the name of a remote backend"),)},
    examples=("jobd login hpc",),
)
def login(args: Args) -> int:
    """Log in to a remote backend on this terminal.

    `ssh` asks for the password or second factor, and the daemon keeps the login.
    Run it as the daemon's own user, on the daemon's host.
    """
    daemon = connect_patiently()
    status = daemon.get("/v1/status")
    link = _link_of(args.backend, status["backends"])
    if link["host"] is None:
        _log_in(link["hosts"], _folder(status, link["backend"]))
        link = daemon.post(f"/v1/backends/{quote(link['backend'])}/login", {})
    if link["host"] is None:
        raise Failure(f"logged in, but the link is not up: {link['message']}", Exit.FAILED)
    print_line(f"backend {args.backend}: connected to {link['host']}")
    return Exit.DONE


def _link_of(name: str, backends: list[Json]) -> Json:
    links = {each["name"]: each["link"] for each in backends if each.get("link")}
    if name not in links:
        known = f"there is {', '.join(links)}" if links else "no backend has `ssh` in its table"
        raise Failure(f"there is no remote backend {name!r}; {known}")
    return dict(links[name])


def _folder(status: Json, backend: str) -> str:
    state_dir = status["state_dir"]
    is_here = status["host"] == os.uname().nodename and os.path.isdir(state_dir)
    if not (is_here and os.stat(state_dir).st_uid == os.geteuid()):
        raise Failure(f"run this as the daemon's own user, on {status['host']}", Exit.FAILED)
    os.makedirs(folder := backend_folder(state_dir, backend), 0o700, exist_ok=True)
    return folder


def _log_in(hosts: list[str], folder: str) -> None:
    def tell(host: str, order: str) -> bool:
        argv = ssh.through(ssh.socket_name(host), "-O", order)
        return subprocess.run(argv, cwd=folder, capture_output=True).returncode == 0

    for host in hosts:
        tell(host, "exit")  # One that stands is of no use, since the link is down.
        subprocess.run(ssh.log_in(host), cwd=folder, stdout=subprocess.DEVNULL)
        if tell(host, "check"):
            return
    raise Failure(f"could not log in to {' or '.join(hosts)}", Exit.FAILED)
