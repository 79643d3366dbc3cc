"""A real daemon in a temporary directory, and the means to drive it."""

import http.client
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from jobd.wire.places import socket_address

JOBD = [sys.executable, "-m", "jobd"]
FINAL = ("succeeded", "failed", "cancelled", "abandoned")
LOCAL = {"driver": "local", "cpus": 8, "kill_grace": "1s"}


def until(condition, timeout=60, what=None):
    """Waits for a condition and returns its value. The time-out only bounds a failure."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if what else condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def alive(pid):
    try:
        return process_state(pid) != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def stopped(pid):
    """A shell that is caught in vfork stays in state D, behind its stopped child."""
    if (state := process_state(pid)) == "D":
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        with suppress(FileNotFoundError, ProcessLookupError):  # A child may end meanwhile.
            return any(map(stopped, children))
    return state == "T"


def asked(view):
    """The resources of a job that it did not leave open."""
    return {name: value for name, value in view["resources"].items() if value}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


class ApiError(Exception):
    def __init__(self, status, error):
        super().__init__(f"{status} {error}")
        self.status, self.code, self.message = status, error["code"], error["message"]
        self.item = error.get("item")


class Daemon:
    """`settings` are the configuration's top-level keys, and may be changed between starts."""

    def __init__(self, root, **settings):
        self.root = Path(root)
        self.root.mkdir(exist_ok=True)
        self.socket = self.root / "jobd.sock"
        self.config = self.root / "config.toml"
        self.log = self.root / "daemon.log"
        self.settings = {
            "socket": self.socket,
            "state_dir": self.root / "state",
            "jobs_dir": self.root / "jobs",
            "backends": {"here": LOCAL},
            **settings,
        }
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "JOBD_SOCKET": str(self.socket),
        }
        self.program = JOBD  # For the daemon and the command line alike.
        self.launcher = []  # Words before the daemon's command. They must end by exec'ing it.
        self.process = None

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def write_config(self):
        text = "".join(f"{k} = {toml(v)}\n" for k, v in self.settings.items())
        self._on_machine(self.config).write_text(text)

    def _on_machine(self, path):
        """Where the tests find a file that the daemon knows by that path."""
        return Path(path)

    def start(self):
        self.write_config()
        with self.log.open("ab") as log:
            self.process = self._launch(log)
        until(lambda: not self.running or self._answers())
        assert self.running, self.log.read_text()
        return self

    def _launch(self, log):
        return subprocess.Popen(
            [*self.launcher, *self.program, "serve", "--config", self.config],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def _answers(self):
        try:
            return self.request("GET", "/healthz")
        except (OSError, http.client.HTTPException):
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log.read_text()

    def jobd(self, *args, status=0, **options):
        """Runs the command line. `status` is the exit status to insist on, or None for any."""
        options = {"env": self.env, "cwd": self.root, "text": True, "timeout": 120, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([*self.program, *map(str, args)], capture_output=True, **options)
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def spawn(self, *args, **options):
        """Starts the command line without waiting for it."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.root, "text": True, **pipes, **options}
        return subprocess.Popen([*self.program, *map(str, args)], **options)

    def request(self, method, path, body=None):
        """The status and the bytes of one HTTP exchange."""
        with closing(http.client.HTTPConnection("jobd")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            with socket_address(str(self.socket)) as address:
                connection.sock.connect(address)
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, data)
            response = connection.getresponse()
            return response.status, response.read()

    def api(self, method, path, body=None):
        status, data = self.request(method, path, body)
        if status != 200:
            raise ApiError(status, json.loads(data)["error"])
        return json.loads(data)

    def submit(self, shell=None, **spec):
        """Submits a spec, or a line of shell, and returns the id; for an array, the ids."""
        job = self.api(
            "POST", "/v1/jobs", {"command": ["sh", "-c", shell], **spec} if shell else spec
        )
        return [each["id"] for each in job] if isinstance(job, list) else job["id"]

    def show(self, job):
        return self.api("GET", f"/v1/jobs/{job}")

    def jobs(self, query=""):
        found, after = [], 0
        while after is not None:
            page = self.api("GET", f"/v1/jobs?after={after}&{query}")
            found, after = found + page["jobs"], page["next"]
        return found

    def history(self, job):
        return self.api("GET", f"/v1/jobs/{job}/events")["events"]

    def states(self, job):
        return [event["state"] for event in self.history(job) if event["kind"] == "state"]

    def logs(self, job, stream="stdout"):
        return self.request("GET", f"/v1/jobs/{job}/logs?stream={stream}")[1].decode()

    def act(self, job, operation, **options):
        return self.api("POST", f"/v1/jobs/{job}/{operation}", options)

    def reach(self, job, **fields):
        """Waits until the job has these values, and returns it."""

        def reached():
            view = self.show(job)
            return view if all(view[name] == value for name, value in fields.items()) else None

        return until(reached, what=lambda: f"{fields} in {self.show(job)}\n{self.history(job)}")

    def ended(self, job):
        until(lambda: self.show(job)["state"] in FINAL, what=lambda: f"the end of {self.show(job)}")
        return self.show(job)

    def all_ended(self, timeout=120):
        unfinished = lambda: [job for job in self.jobs() if job["state"] not in FINAL]  # noqa: E731
        until(lambda: not unfinished(), timeout, lambda: f"the end of {unfinished()[:3]}")
        return self.jobs()

    def metrics(self):
        lines = self.request("GET", "/metrics")[1].decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def sql(self, query, *parameters):
        path = self._on_machine(self.settings["state_dir"]) / "jobd.db"
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            return database.execute(query, parameters).fetchall()

    def close(self):
        """Ends whatever is left, and checks what must hold after any test."""
        if self.process is None:
            return
        try:
            if not self.running and self.sql("SELECT * FROM jobs WHERE ended_at IS NULL LIMIT 1"):
                self.start()
            if self.running:
                everything = {"select": {"ids": f"1-{2**40}"}}
                self.api("POST", "/v1/jobs/cancel", everything)
                self.api("POST", "/v1/jobs/wait", {**everything, "timeout_seconds": 10})
                self.stop()
        finally:
            if self.running:
                self.kill()
        self._check_invariants()

    def _check_invariants(self):
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        unconfirmed_ends = """SELECT id FROM jobs JOIN attempts ON job = id
            WHERE state IN ('succeeded', 'failed', 'cancelled') AND confirmed_at IS NULL"""
        assert self.sql(unconfirmed_ends) == []
