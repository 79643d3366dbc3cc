"""A real daemon on a host of a site, driven as tests/harness.py drives one on the machine."""

import copy
import json
from pathlib import Path

from jobd.wire.places import SYSTEM_SOCKET
from tests.harness import Daemon

_SERVICE_ACCESS = {"users": ["@research"], "admins": ["root"], "run_as": "caller"}


class SiteDaemon(Daemon):
    """A user's own daemon, or root's service, with `jobs_dir` on the shared file system.

    `root`, `socket`, `config` and the paths in its answers are as the host sees them, so they need
    `host.path` or `site.path`. Only `log` is on the machine.
    """

    def __init__(self, host, user, **settings):
        self.host, self.user = host, user
        if user == "root":
            self.root, disk = Path("/home/jobd"), Path("/var/lib/jobd")
            self.socket, self.config = Path(SYSTEM_SOCKET), Path("/etc/jobd/config.toml")
            self.env = {}
            settings = {"access": _SERVICE_ACCESS, **settings}
        else:
            self.root, disk = Path("/home", user), Path("/var/lib", f"jobd-{user}")
            self.socket, self.config = disk / "jobd.sock", disk / "config.toml"
            self.env = {"JOBD_SOCKET": str(self.socket)}
        self.log = host.folder / f"jobd-{user}.log"
        places = {
            "socket": self.socket,
            "state_dir": disk / "state",
            "jobs_dir": self.root / "jobs",
        }
        self.settings = places | settings
        self.program, self.launcher, self.process = ["jobd"], [], None
        host.run("mkdir", "-p", self.root, user=user)
        host.run("install", "-d", "-o", user, disk, self.config.parent)

    def seen_by(self, user, host=None):
        """The same daemon, with its commands and requests made by that user, on that host."""
        view = copy.copy(self)
        view.user, view.host, view.root = user, host or self.host, Path("/home", user)
        return view

    def jobd(self, *args, **options):
        return self.host.run(*self.program, *args, **self._as_its_user | options)

    def spawn(self, *args, **options):
        return self.host.spawn(*self.program, *args, **self._as_its_user | options)

    def request(self, method, path, body=None):
        # The daemon asks the kernel who calls, so the caller has to be a process of that user.
        curl = ["curl", "-qsSg", "--unix-socket", self.socket, "-X", method, "-w", "%{http_code}"]
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        done = self.host.run(
            *curl, *["--data-binary", "@-"] * (data is not None), f"http://jobd{path}",
            user=self.user, cwd="/", input=data, text=False, status=None,
        )  # fmt: skip
        if done.returncode:
            raise ConnectionError(done.stderr.decode())
        return int(done.stdout[-3:]), done.stdout[:-3]

    def close(self):
        """The site calls this with its hosts off, so nothing is left to end."""
        if self.process is not None:
            self._check_invariants()

    @property
    def _as_its_user(self):
        return {"user": self.user, "env": self.env, "cwd": self.root}

    def _launch(self, log):
        self.host.run("mkdir", "-p", self.socket.parent)  # A crash empties /run.
        argv = [*self.launcher, *self.program, "serve", "--config", self.config]
        return self.host.spawn(*argv, user=self.user, env=self.env, cwd="/", stdout=log, stderr=log)

    def _on_machine(self, path):
        # The disk can be read while the host is off. An overlay must be written from above.
        on_disk = Path(path).is_relative_to("/var")
        return Path(f"{self.host.folder}{path}") if on_disk else self.host.path(path)
