"""A host of the daemon's own, whose name and mounts nobody else sees, and which end with it."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.clusters.servers import require
from tests.harness import JOBD, until


class Host:
    def __init__(self, name):
        require("host with mounts", "unshare", "nsenter", "bindfs")
        self._stack = ExitStack()
        script = f"hostname {name} && echo && exec cat"
        holder = self._stack.enter_context(
            subprocess.Popen(
                ["unshare", "--mount", "--uts", "sh", "-c", script],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            )
        )  # fmt: skip
        assert holder.stdout.readline()
        self._proc = Path(f"/proc/{holder.pid}")
        self.enter = ["nsenter", f"--target={holder.pid}", "--mount", "--uts"]

    def close(self):
        self._stack.close()

    def run(self, *argv):
        subprocess.run([*self.enter, *argv], check=True)

    def view(self, path):
        """The path as this host sees it."""
        return self._proc / "root" / Path(path).relative_to("/")

    def is_mounted(self, path, kind):
        lines = (self._proc / "mounts").read_text().splitlines()
        return any(line.split()[1] == str(path) and kind in line.split()[2] for line in lines)

    def small_disk(self, path):
        path.mkdir()
        self.run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path)
        return SmallDisk(self.view(path))

    def network_mount(self, path, *options):
        mount = NetworkMount(self, path, options)
        self._stack.callback(mount.end_server)
        mount.mount()
        return mount


class SmallDisk:
    def __init__(self, path):
        self._filler = path / "filler"

    @contextmanager
    def full(self):
        try:
            with self._filler.open("wb", buffering=0) as filler:
                while filler.write(bytes(1 << 20)) == 1 << 20:
                    pass
        except OSError as error:
            if "No space" not in error.strerror:
                raise
        try:
            yield
        finally:
            self._filler.unlink()


class NetworkMount:
    """The host sees `path` through bindfs. Everyone else, like a compute node, sees it directly.

    So their writes raise no notification on the host, and their locks are invisible there.
    """

    def __init__(self, host, path, options):
        self._host, self._path, self._options = host, path, options
        self._export = path.with_name(f"{path.name}.export")
        self._server = None
        for folder in (path, self._export):
            folder.mkdir(exist_ok=True)
        host.run("mount", "--bind", path, self._export)
        host.run("mount", "-t", "tmpfs", "tmpfs", path)  # The empty mount point.

    def mount(self):
        command = ["bindfs", "-f", *self._options, self._export, self._path]
        self._server = subprocess.Popen([*self._host.enter, *command])
        until(lambda: self._host.is_mounted(self._path, "fuse"))

    def end_server(self):
        """Every access then fails."""
        self._server.kill()
        self._server.wait()

    def unmount(self):
        self._host.run("umount", "--lazy", self._path)
        self.end_server()

    @contextmanager
    def hung(self):
        self._server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._server.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self._server.send_signal(signal.SIGCONT)


def refusal(daemon, status):
    """What the daemon says as it declines to start."""
    daemon.write_config()
    command = [*daemon.launcher, *JOBD, "serve", "--config", daemon.config]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr
