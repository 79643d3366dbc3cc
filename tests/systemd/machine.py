"""A real systemd in private namespaces, and an administrator who follows docs/service.md."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from jobd.host import processes
from tests.clusters.servers import SYSTEM_PATH, Server
from tests.harness import FINAL, until

ROOT = Path(__file__).parents[2]
CONFIG = "/etc/jobd/config.toml"
_UNSHARE = "unshare --pid --fork --kill-child --mount --mount-proc --net --uts --ipc --cgroup"


def documented(heading, language="sh"):
    """The first block in that language under that heading."""
    section = re.split(f"\n#+ {heading}\n", (ROOT / "docs/service.md").read_text())[1]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


class Machine:
    def __init__(self, pid):
        self._pid = pid

    def path(self, path):
        return Path(f"/proc/{self._pid}/root{path}")

    def attempt(self, script, user="root"):
        login = f"export XDG_RUNTIME_DIR=/run/user/$(id -u); export HOME=~{user}; cd /opt\n"
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        return subprocess.run(
            ["nsenter", "-t", str(self._pid), "-a", *become, "sh", "-ec", login + script],
            env={"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "PIP_NO_INDEX": "1"},
            stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150,
        )  # fmt: skip

    def run(self, script, user="root"):
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}\n{self.journal()}"
        return done.stdout.strip()

    def follow(self, heading, user="root"):
        return self.run(documented(heading), user)

    def set_up(self, heading):
        """Installs the service in one of the two ways, and starts it."""
        self.follow(heading)
        config = self.path(CONFIG)
        config.write_text(config.read_text().replace("[access]\n", documented(heading, "toml")))
        config.write_text(config.read_text().replace("#cpus = 8", "cpus = 8"))
        self.follow("Start")

    def journal(self, options=""):
        return self.attempt(f"journalctl --sync; journalctl -o cat {options}").stdout

    def service(self, name):
        return self.run(f"systemctl show --value -p {name} jobd.service")

    def status_of(self, pid):
        return fields(self.path(f"/proc/{pid}/status").read_text())

    def hold_job(self, user, name, code=0):
        """Starts a job that describes its surroundings, and exits once it is released."""
        script = (
            f"cat /proc/self/status >/tmp/{name}.new; echo Cgroup: $(grep ^0:: /proc/self/cgroup) "
            f">>/tmp/{name}.new; mv /tmp/{name}.new /tmp/{name}; "
            f"until [ -e /tmp/{name}.go ]; do sleep 0.1; done; exit {code}"
        )
        job = int(self.run(f"jobd submit -- sh -c '{script}'", user))
        until(self.path(f"/tmp/{name}").exists, what=self.journal)
        return job, fields(self.path(f"/tmp/{name}").read_text())

    def release(self, name):
        self.path(f"/tmp/{name}.go").touch()

    def ending(self, job, user="root"):
        self.attempt(f"jobd wait --timeout 60s {job}", user)
        view = json.loads(self.run(f"jobd show --json {job}", user))
        assert view["state"] in FINAL, (view, self.journal())
        return view["state"], view["exit_code"]


def fields(status):
    pairs = (line.partition(":") for line in status.splitlines())
    return {name: value.strip() for name, _, value in pairs}


@contextmanager
def booted(scratch, opt, libraries, cgroup):
    for name in ("upper", "work"):
        (scratch / name).mkdir()
    enter = f'echo $$ >{scratch}/pid; echo $$ >{cgroup.path}/cgroup.procs; exec {_UNSHARE} "$@"'
    boot = ["sh", "-e", str(Path(__file__).with_name("boot.sh")), scratch, opt, libraries]
    server = Server(["sh", "-ec", enter, "sh", *boot], {"PATH": SYSTEM_PATH}, scratch / "log")

    def machine():
        launcher = (scratch / "pid").read_text() if (scratch / "pid").exists() else ""
        for process in processes.descendants([int(launcher)]) if launcher else ():
            if process.parent == int(launcher):
                found = Machine(process.pid)
                return found if _is_up(found, process.pid) else None
        return None

    try:
        server.start(machine)
        yield until(machine)
    finally:
        server.close()


def _is_up(machine, pid):
    # Until it has become systemd, its /run may still be the host's.
    if Path(f"/proc/{pid}/comm").read_text() != "systemd\n":
        return False
    return machine.attempt("systemctl is-active systemd-journald.service").returncode == 0
