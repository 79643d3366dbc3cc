"""What `jobd check` does at a remote place, where it must not disturb a daemon."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from jobd.config import Config
from jobd.daemon.findings import Finding
from jobd.drivers.registry import split_remote
from jobd.host import commands
from jobd.host.agents import FILE_DEADLINE, AgentError, Agents
from jobd.jobdirs import soundings
from jobd.jobdirs.layout import STAMP, Layout
from jobd.places.facts import Notes
from jobd.places.place import Here
from jobd.places.remote import Remote
from jobd.places.shipping import WHEELS
from jobd.places.ssh import Logins
from jobd.wire.login import socket_name
from jobd.wire.places import backend_folder


class Visitor:
    """It borrows the daemon's logins where they stand, and keeps any of its own in `folder`."""

    def __init__(self, config: Config, folder: str, probes: bool) -> None:
        self._config, self._folder, self._probes = config, folder, probes
        self.roots: dict[str, str] = {}  # By backend: the folder there that a probe can use.
        self.settings = {
            name: far
            for name, table in config.backends.items()
            if (far := split_remote(name, table, config.plugin_dirs)[1])
        }
        for name in self.settings:
            self._lend(name, config.state_dir, folder)

    def place(self, name: str) -> Remote:
        here = Here(Agents(), lambda uid: Layout(self._config.jobs_dir, "check", uid))
        place = Remote(name, self.settings[name], "check", backend_folder(self._folder, name), here)
        place.needs_both_sessions = self._probes
        return place

    def lend(self, state_dir: str) -> None:
        """Lets a probe's daemon use the same logins."""
        for name in self.settings:
            self._lend(name, self._folder, state_dir)

    async def look_round(self, place: Remote, instance: str) -> list[Finding]:
        """The place is being visited. `instance` is empty if the database does not show it yet."""
        facts, name, uid = place.accounts.facts, place.name, os.geteuid()
        root, fault = place.layout(uid).root, None
        try:
            found = await place.work(uid, 0, soundings.nearest, f"{root}/{STAMP}")
            # Only now, since a daemon may be making its first contact at this moment.
            notes = Notes.read(backend_folder(self._config.state_dir, name), instance)
            if notes.stamped or found == f"{root}/{STAMP}":
                fault = await place.work(uid, 0, soundings.sound_root, root, notes.instance)
                found = root
            fault = fault or await place.work(uid, 0, soundings.sound_features, root, True)
        except AgentError as error:
            fault = f"{root}: {error}"
        if fault is None:
            self.roots[name] = found
            root += "" if found == root else ", made at the first start"
        version = ".".join(map(str, facts.version))
        return [
            Finding(f"ssh to {name}", True, f"{facts.user} on {facts.host}"),
            Finding(f"python on {name}", True, f"{facts.python}, which is {version}"),
            Finding(f"jobs_dir on {name}", fault is None, fault or root),
        ]

    async def remove(self, name: str, folder: str) -> None:
        """For a probe's own `jobs_dir`, once its jobs are confirmed gone. Raises AgentError."""
        place, argv, done = self.place(name), ["rm", "-rf", "--", folder], None
        place.needs_both_sessions = False
        async with place.visit():
            env = place.accounts.login_environment(os.geteuid())
            done = await place.work(os.geteuid(), 0, commands.run, argv, env, FILE_DEADLINE / 2)
        if not isinstance(done, commands.Completed):
            raise AgentError(done.message)
        if done.status:
            raise AgentError(done.complaint)

    async def leave(self) -> None:
        for name, settings in self.settings.items():
            for host in settings.hosts:
                await Logins(name, backend_folder(self._folder, name)).give_up(host)

    def _lend(self, name: str, lender: str, borrower: str) -> None:
        (folder := Path(backend_folder(borrower, name))).mkdir(0o700, parents=True)
        for each in map(socket_name, self.settings[name].hosts):
            if os.path.exists(socket := os.path.join(backend_folder(lender, name), each)):
                (folder / each).symlink_to(socket)
        (folder / WHEELS).symlink_to(os.path.join(backend_folder(lender, name), WHEELS))


@contextmanager
def visiting(config: Config, probes: bool) -> Iterator[Visitor]:
    with tempfile.TemporaryDirectory(prefix="jobd-check-") as folder:
        visitor = Visitor(config, folder, probes)
        try:
            yield visitor
        finally:
            anyio.run(visitor.leave, backend="trio")
