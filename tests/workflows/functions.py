"""What the tests of submitit run as jobs."""

import os
import signal
import threading
import time

import submitit

_FACTS = (
    "cluster", "job_id", "array_job_id", "array_task_id", "global_rank", "local_rank", "node",
    "num_tasks", "num_nodes", "hostnames",
)  # fmt: skip


def where():
    env = submitit.JobEnvironment()
    slurm = {name: value for name, value in os.environ.items() if name.startswith("SLURM")}
    return {name: getattr(env, name) for name in _FACTS} | slurm


def gated(gate):
    print("waiting")
    while not gate.exists():
        time.sleep(0.05)
    return "through"


def deaf(gate):
    """A long call into a library does not hear a signal either."""
    for number in (signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gated(gate)


class FirstIsLate:
    """The first task waits while it loads, before it listens for signals. The others wait later."""

    def __init__(self, gate):
        self.gate = gate

    def __setstate__(self, state):
        vars(self).update(state)
        if submitit.JobEnvironment().global_rank == 0:
            gated(self.gate)

    def __call__(self):
        return gated(self.gate)


class Stages(submitit.helpers.Checkpointable):
    """It ends only after so many checkpoints."""

    def __init__(self, last):
        self.stage, self.last = 0, last

    def __call__(self):
        print(f"stage {self.stage}")
        while self.stage < self.last:
            time.sleep(0.05)
        return where()

    def checkpoint(self):
        following = Stages(self.last)
        following.stage = self.stage + 1
        return submitit.helpers.DelayedSubmission(following)


class SavesLater(Stages):
    """A thread goes on with the checkpoint after the method has returned."""

    def __init__(self, gate):
        super().__init__(1)
        self.gate = gate

    def checkpoint(self):
        threading.Thread(target=self._save).start()
        return super().checkpoint()

    def _save(self):
        time.sleep(2)  # The launcher has had several looks by now.
        print("still saving")
        gated(self.gate)
        print("saved")
