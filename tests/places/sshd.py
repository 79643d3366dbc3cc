"""A real sshd on loopback, whose one account has another name, uid and home than the tests'."""

import os
import pwd
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.clusters.servers import free_port, public_directory, require
from tests.harness import until

USER = "daemon"  # Every machine has it, so a batch system of the tests knows it too.


class Sshd:
    """A context manager. With `path` as PATH, `ssh` knows it as `far`, and `dead` as a closed port.

    It has its own processes and /etc/passwd, so it changes and leaves nothing on the machine.
    """

    def __init__(self, shell="/bin/bash"):
        self.uid = pwd.getpwnam(USER).pw_uid
        self._shell, self._teardown = shell, ExitStack()

    def __enter__(self):
        require("OpenSSH", "ssh", "sshd", "unshare", "setpriv", self._shell)
        self.folder = self._teardown.enter_context(public_directory("sshd-"))
        self.home, self.log = self.folder / "home", self.folder / "log"
        self.authorized_keys, self.config = self.folder / "authorized", self.folder / "ssh_config"
        self.path = f"{self.folder}/bin:{os.environ['PATH']}"
        self._configure(*(self._teardown.enter_context(free_port()) for _ in range(2)))
        # A mount on /etc/passwd alone would be lost when another test adds a user to the machine.
        script = (
            "mkdir own && mount -t tmpfs tmpfs own && mkdir own/etc own/work && "
            "cp passwd /etc/hosts own/etc && "
            "mount -t overlay -o lowerdir=/etc,upperdir=own/etc,workdir=own/work overlay /etc && "
            "mkdir -p /run/sshd && "
            'exec /usr/sbin/sshd -D -f "$PWD/sshd_config" -E "$PWD/log"'
        )
        unshare = ["unshare", "--mount-proc", "--pid", "--kill-child"]
        self._server = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *unshare, "sh", "-c", script], cwd=self.folder
        )
        until(lambda: self.log.exists() and "Server listening" in self.log.read_text())
        self._namespace = os.readlink(f"/proc/{self._server.pid}/ns/pid_for_children")
        return self

    def __exit__(self, *_):
        self._server.kill()
        self._server.wait()
        until(lambda: not self.processes())
        self._teardown.close()

    def write(self, name, text):
        """A file in the far home."""
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.chown(path, self.uid, -1)
        return path

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    @property
    def refusals(self):
        return self.log.read_text().count("Connection closed by authenticating user")

    def processes(self, words=""):
        """Those at the far end with these words in their command lines."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == self._namespace:
                    command = (folder / "cmdline").read_text()
                    found += [int(folder.name)] * (bool(command) and words in command)
        return found

    def signal(self, number, words):
        for pid in (pids := self.processes(words)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def cut(self):
        """Drops every connection."""
        self.signal(signal.SIGKILL, f"sshd: {USER}")

    def hang(self):
        self.signal(signal.SIGSTOP, f"sshd: {USER}")

    def heal(self):
        self.signal(signal.SIGCONT, f"sshd: {USER}")

    def _configure(self, port, closed_port):
        folder = self.folder
        self.home.mkdir()
        os.chown(self.home, self.uid, -1)
        for key in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-qN", "", "-ted25519", "-f", folder / key], check=True)
        accounts = [line.split(":") for line in Path("/etc/passwd").read_text().splitlines()]
        accounts = [[*a[:5], str(self.home), self._shell] if a[0] == USER else a for a in accounts]
        files = {
            "passwd": "".join(":".join(account) + "\n" for account in accounts),
            "authorized": (folder / "key.pub").read_text(),
            "known_hosts": f"far {(folder / 'host_key.pub').read_text()}",
            "sshd_config": f"""ListenAddress 127.0.0.1:{port}
                HostKey {folder}/host_key
                AuthorizedKeysFile {self.authorized_keys}
                AuthenticationMethods publickey
                AcceptEnv *
                MaxSessions 2
                StrictModes no
                PidFile none
                """,
            "ssh_config": f"""Host dead
                Port {closed_port}
                Host *
                HostName 127.0.0.1
                Port {port}
                User {USER}
                HostKeyAlias far
                IdentityFile {folder}/key
                IdentitiesOnly yes
                UserKnownHostsFile {folder}/known_hosts
                KexAlgorithms curve25519-sha256
                SendEnv *
                """,
            "bin/ssh": f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n',
        }
        (folder / "bin").mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "bin/ssh").chmod(0o755)
