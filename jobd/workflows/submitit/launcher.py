"""The top process of a job. It starts the tasks, and turns jobd's notice into submitit's signal.

Its exit code then tells jobd whether the job has succeeded, has failed or is to run again.
"""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from submitit import JobEnvironment
from submitit.core.utils import JobPaths

from jobd.workflows.submitit import files
from jobd.workflows.submitit.files import FAILED, NEAR_LIMIT, VACATE

_RUN_AGAIN = 75
_LOOK_SECONDS = 0.5
_TOO_LATE = "it reached its time limit, and made no checkpoint in time"


class Plan(NamedTuple):
    folder: str
    nodes: int
    tasks_per_node: int
    cpus_per_task: int
    stderr_to_stdout: bool
    uses_srun: bool
    grace_seconds: float
    # A shell command that starts each task's Python, if that is not the launcher's own.
    python: str = ""


def script(python: str, setup: Sequence[str], plan: Plan) -> str:
    """jobd runs a job again that was killed after its notice, so these lines put an end to that."""
    if plan.uses_srun and len(python.split()) > 1 and python != shlex.quote(sys.executable):
        # A wrapper, such as a container's, has to go between srun and each task.
        python, plan = shlex.quote(sys.executable), plan._replace(python=python)
        setup = ["set -a", *setup]  # It may name their variables.
    unanswered = f'"$JOBD_WORKDIR/{files.UNANSWERED}"'
    lines = [
        "#!/bin/bash",
        f"if rm {unanswered} 2>/dev/null; then",
        f'    echo "{_TOO_LATE}; a retry runs it again" | tee "$JOBD_DIR/{FAILED}" >&2',
        "    exit 1",
        "fi",
        f"""trap '[ ! -e "$JOBD_DIR/{NEAR_LIMIT}" ] || touch {unanswered}; exit 143' TERM""",
        *setup,
        f"exec {python} -m {__name__} {shlex.quote(json.dumps(plan))}",
    ]
    return "\n".join(lines) + "\n"


class _Attempt:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        count = plan.nodes * plan.tasks_per_node
        self._paths = [JobPaths(plan.folder, os.environ["JOBD_ID"], rank) for rank in range(count)]
        self._unanswered = Path(os.environ["JOBD_WORKDIR"], files.UNANSWERED)
        self._children: list[subprocess.Popen[bytes]] = []
        self._signal = JobEnvironment._usr_sig()
        self._is_ending = self._has_notice = False

    def run(self) -> int:
        """Returns an exit code, or the negative of the signal that killed a task."""
        signal.signal(self._signal, lambda *_: self._ask_for_checkpoint())
        # Whatever is ending the job, its work is worth saving.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_ending", True))
        # An eviction can come just after the work is done.
        while not self._has_succeeded():
            self._clear()
            self._start()
            self._follow()
            # A task that asks for a requeue with no notice from jobd goes on in this attempt.
            if self._has_notice or self._is_ending or files.REQUEUE not in files.markers():
                return self._outcome()
        return 0

    def _has_succeeded(self) -> bool:
        if all(map(files.has_succeeded, self._paths)):
            return True
        if not self._children or any(child.returncode for child in self._children):
            return False
        # Another node's result may not open here yet. Then its task's exit code speaks for it.
        listed = files.names_in(self._paths[0].folder)
        return all(
            files.has_succeeded(paths)
            if paths.result_pickle.exists()
            else paths.result_pickle.name in listed
            for paths in self._paths
        )

    def _clear(self) -> None:
        """Removes what an earlier run left. submitit will not save over a draft."""
        for paths in self._paths:
            paths.result_pickle.unlink(missing_ok=True)
            _draft_of(paths.result_pickle).unlink(missing_ok=True)
        for name in (files.REQUEUE, files.FIRST_FAILED, files.FIRST_LEFT):
            files.marker(name).unlink(missing_ok=True)
        files.mark(files.LOADING)
        call = self._paths[0].submitted_pickle
        with suppress(FileNotFoundError):
            if call.exists():
                _draft_of(call).unlink()
            else:  # submitit removes the old checkpoint only when the new one is whole.
                _draft_of(call).rename(call)

    def _start(self) -> None:
        plan = self._plan
        if plan.python:
            python = ["bash", "-c", f'exec {plan.python} "$@"', "python"]
        else:  # With the options that the user gave it.
            python = [sys.executable, *sys.orig_argv[1 : -len(sys.argv) - 1]]
        task = [*python, "-u", "-m", f"{__package__}.task", json.dumps(plan)]
        if plan.uses_srun:
            srun = [
                "srun", "--unbuffered", "--export=ALL", f"--nodes={plan.nodes}",
                f"--ntasks={len(self._paths)}", f"--ntasks-per-node={plan.tasks_per_node}",
                f"--cpus-per-task={plan.cpus_per_task}", "--distribution=block",
            ]  # fmt: skip
            commands = [[*srun, *task]]
        else:
            commands = [[*task, str(rank)] for rank in range(len(self._paths))]
        # The job's lock goes with them, so that it is held for as long as any of them lives.
        self._children = [subprocess.Popen(command, close_fds=False) for command in commands]

    def _follow(self) -> None:
        while running := [child for child in self._children if child.poll() is None]:
            markers = files.markers()
            if not self._has_notice and (self._is_ending or VACATE in markers):
                self._has_notice = True
                if NEAR_LIMIT in markers:
                    self._unanswered.touch()
                if not self._ask_for_checkpoint():
                    self._end_tasks(0)
            # Only the first task answers the signal, and the others would work on in vain.
            has_first_failed = files.FIRST_FAILED in markers or self._children[0].returncode
            if files.REQUEUE in markers:
                self._unanswered.unlink(missing_ok=True)
            if files.REQUEUE in markers or (self._has_notice and has_first_failed):
                self._end_tasks(self._plan.grace_seconds)
            with suppress(subprocess.TimeoutExpired):
                running[0].wait(_LOOK_SECONDS)

    def _ask_for_checkpoint(self) -> bool:
        """Returns False if it is too early, because the first task would not hear it."""
        if files.LOADING in files.markers():
            os.write(2, b"jobd: the function has not begun, so there is no checkpoint to make\n")
            return False
        for child in self._children:
            child.send_signal(self._signal)
        return True

    def _end_tasks(self, seconds: float) -> None:
        """The first has so long to leave, since a thread may still be writing its checkpoint."""
        first, *others = self._children
        for child in others:
            child.kill()
        deadline = time.monotonic() + seconds
        while first.poll() is None and time.monotonic() < deadline:
            if self._plan.uses_srun and files.FIRST_LEFT in files.markers():
                break
            with suppress(subprocess.TimeoutExpired):
                first.wait(_LOOK_SECONDS)
        # On SIGTERM srun kills its tasks, while a task itself would pass over that signal.
        first.send_signal(signal.SIGTERM if self._plan.uses_srun else signal.SIGKILL)
        for child in self._children:
            child.wait()

    def _outcome(self) -> int:
        markers = files.markers()
        has_succeeded = self._has_succeeded()
        is_requeued = files.REQUEUE in markers
        # After SIGTERM jobd runs the job again whatever it says, so the next attempt has to say it.
        if has_succeeded or is_requeued or not self._is_ending:
            self._unanswered.unlink(missing_ok=True)
        if has_succeeded:
            return 0
        if is_requeued:
            return _RUN_AGAIN
        has_raised = files.FIRST_FAILED in markers
        if self._has_notice and NEAR_LIMIT in markers:
            why = "it reached its time limit, and was not requeued" if has_raised else _TOO_LATE
            files.marker(FAILED).write_text(why)
        elif (self._has_notice or self._is_ending) and not has_raised:
            return _RUN_AGAIN  # It had not yet begun to listen for the signal.
        return next((child.returncode for child in self._children if child.returncode), 1)


def _draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.save_tmp")


def _leave(code: int) -> None:
    """Dies of the task's own signal, so that jobd names it."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The task's core is the one to keep.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


if __name__ == "__main__":
    _leave(_Attempt(Plan(*json.loads(sys.argv[1]))).run())
