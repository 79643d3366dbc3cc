"""A user's shell, with the look-alikes or with Slurm's own commands on its PATH."""

import os
import subprocess
import sys

from tests.harness import until

# A job that runs until the file `go` appears.
GATED = "until [ -e go ]; do sleep 0.05; done"


class Shell:
    def __init__(self, env, cwd):
        self.env, self.cwd = env, cwd

    @classmethod
    def of(cls, daemon):
        folder = daemon.jobd("slurm-commands").stdout.strip()
        path = f"{folder}:{os.path.dirname(sys.executable)}:{daemon.env['PATH']}"
        return cls(daemon.env | {"PATH": path}, daemon.root)

    def run(self, *argv, status=0, env=(), text=""):
        done = subprocess.run(
            [*map(str, argv)], env=self.env | dict(env), cwd=self.cwd, input=text,
            capture_output=True, text=True, timeout=150,
        )  # fmt: skip
        assert status in (None, done.returncode), (argv, done.returncode, done.stdout, done.stderr)
        return done

    def spawn(self, *argv):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*map(str, argv)], env=self.env, cwd=self.cwd, text=True, **pipes)

    def sbatch(self, *options, wrap="true"):
        return int(self.run("sbatch", "--parsable", *options, "--wrap", wrap).stdout)

    def state(self, job):
        return self.run("sacct", "-nXP", "-o", "state", "-j", job).stdout.strip()

    def reach(self, job, state):
        until(lambda: self.state(job) == state, what=lambda: f"{state}, not {self.state(job)}")

    def open_gate(self):
        (self.cwd / "go").touch()

    def read(self, name):
        return (self.cwd / name).read_text()
