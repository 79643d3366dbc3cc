"""What `submitit.JobEnvironment()` gives a function that runs under jobd."""

import os
import signal
from collections.abc import Sequence
from types import FrameType
from typing import ClassVar

from submitit import JobEnvironment
from submitit.core import logger
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths
from submitit.slurm.slurm import SlurmJobEnvironment

from jobd.workflows.submitit import files


class JobdJobEnvironment(JobEnvironment):
    """It is active only where SUBMITIT_EXECUTOR is `jobd`, which the other executors overwrite."""

    _env: ClassVar[dict[str, str]] = {
        "job_id": "JOBD_ID",
        "array_task_id": "JOBD_INDEX",
        "num_tasks": "SUBMITIT_JOBD_NTASKS",
        "num_nodes": "SUBMITIT_JOBD_NUM_NODES",
        "node": "SUBMITIT_JOBD_NODEID",
        "global_rank": "SUBMITIT_JOBD_GLOBALID",
        "local_rank": "SUBMITIT_JOBD_LOCALID",
    }

    @property
    def job_id(self) -> str:
        return self.raw_job_id

    @property
    def array_job_id(self) -> str | None:
        index = self.array_task_id
        return None if index is None else str(int(self.job_id) - int(index))

    @property
    def hostnames(self) -> Sequence[str]:
        return SlurmJobEnvironment().hostnames if self.num_nodes > 1 else [self.hostname]

    def _handle_signals(self, paths: JobPaths, submission: DelayedSubmission) -> None:
        handler = _Handler(self, paths, submission)
        # SIGTERM reaches the function's children too, and their deaths would soon make it raise.
        for number in (signal.SIGTERM, self._usr_sig()):
            signal.signal(number, handler.checkpoint_and_try_requeue)
        if not self.global_rank:
            files.unmark(files.LOADING)

    def _requeue(self, countdown: int) -> None:
        files.marker(files.REQUEUE).touch()
        logger.get_logger().info(f"Requeued job {self.job_id} ({countdown} remaining timeouts)")


class _Handler(SignalHandler):
    def __init__(self, env: JobEnvironment, paths: JobPaths, call: DelayedSubmission) -> None:
        super().__init__(env, paths, call)
        self._pid, self._has_begun = os.getpid(), False

    def has_timed_out(self) -> bool:
        """submitit would guess from the clock, and in a short job take every notice for this."""
        return files.NEAR_LIMIT in files.markers()

    def checkpoint_and_try_requeue(self, signum: int, frame: FrameType | None = None) -> None:
        # Neither a second signal nor a forked child may begin a checkpoint beside this one.
        if self._has_begun or os.getpid() != self._pid:
            self.bypass(signum, frame)
        else:
            self._has_begun = True
            super().checkpoint_and_try_requeue(signum, frame)
