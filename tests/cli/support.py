"""Jobs that end when a test says so, and a terminal to run commands on."""

import json
import os
import pty
import re
import select
import socket
import subprocess
import termios

from jobd.wire.places import socket_address
from tests.harness import JOBD, until


def gated(gate, before="", after=""):
    """A line of shell that says "ready", and goes on once the file `gate` exists."""
    return f"{before}\necho ready; until [ -e '{gate}' ]; do sleep 0.02; done\n{after}"


def ready(daemon, shell, **spec):
    """Submits a `gated` job and returns its id once it has reached the gate."""
    job = daemon.submit(shell, **spec)
    until(lambda: "ready" in daemon.logs(job))
    daemon.reach(job, state="running")
    return job


def pid_of(user):
    return json.loads(user.jobd("status", "--json", status=None).stdout)["pid"]


def label(tag):
    return f"--label=test={tag['test']}"


def ok(reply):
    body = json.dumps(reply)
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def answered(unstarted, words, *replies):
    """Runs a command against a stand-in that gives these replies, as JSON or as raw bytes."""
    unstarted.socket.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server, socket_address(str(unstarted.socket)) as address:
        server.bind(address)
        server.listen()
        server.settimeout(60)
        with unstarted.spawn(*words) as process:
            with server.accept()[0] as link:
                for reply in replies:
                    link.recv(1 << 16)
                    link.sendall(reply if isinstance(reply, bytes) else ok(reply))
            output = process.communicate(timeout=60)
    return subprocess.CompletedProcess(words, process.returncode, *output)


class Terminal:
    """A command whose three standard streams are a pseudo-terminal."""

    def __init__(self, daemon, *args, columns=120, program=JOBD):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (40, columns))
        env = daemon.env | {"TERM": "xterm"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        # As its controlling terminal, or a shell would take over the one that runs the tests.
        command = ["setsid", "--ctty", *program, *map(str, args)]
        self.process = subprocess.Popen(command, env=env, cwd=daemon.root, **streams)
        os.close(slave)
        self.raw = b""

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def expect(self, wanted):
        def shown():
            self._read()
            return wanted in self.text

        until(shown, what=lambda: f"{wanted!r} in {self.text!r}")

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        until(lambda: not self._read(), what=lambda: f"the end of {self.text!r}")
        os.close(self._master)
        return self.process.wait()

    def _read(self):
        """False once the command has closed the terminal."""
        try:
            while select.select([self._master], [], [], 0)[0]:
                self.raw += os.read(self._master, 1 << 16)
        except OSError:
            return False
        return True
