"""The executor that `AutoExecutor(cluster="jobd")` uses."""

import shlex
import sys
from pathlib import Path
from typing import Any

from submitit import Executor, Job
from submitit.core.utils import DelayedSubmission


class _AnyName(set[str]):
    """AutoExecutor hands an unprefixed name to the last executor that lists it.

    Listing ours would take `account` and `array_parallelism` away from Slurm's. So this lists none
    and admits all, and `parameters.py` refuses the wrong ones.
    """

    def __contains__(self, name: object) -> bool:
        return True


class JobdExecutor(Executor):
    """The arguments mean what they do for submitit's own executors."""

    def __init__(
        self,
        folder: str | Path,
        max_num_timeout: int = 3,
        max_pickle_size_gb: float = 1.0,
        python: str | None = None,
    ) -> None:
        super().__init__(folder)
        for tag in ("%A", "%a", "%t"):
            if tag in str(self.folder):
                raise ValueError(
                    f"the folder cannot have {tag}: jobd gives every job an id of its own, "
                    "in an array too, so use %j"
                )
        self.max_num_timeout = max_num_timeout
        self.max_pickle_size_gb = max_pickle_size_gb
        self.python = python or shlex.quote(sys.executable)

    @classmethod
    def affinity(cls) -> int:
        return 0  # It is never AutoExecutor's own choice.

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        return _AnyName()

    def _internal_update_parameters(self, **kwargs: Any) -> None:
        from jobd.workflows.submitit.parameters import read

        read(self.parameters | kwargs)
        self.parameters.update(kwargs)

    def _internal_process_submissions(
        self, delayed_submissions: list[DelayedSubmission]
    ) -> list[Job[Any]]:
        from jobd.workflows.submitit.sending import send

        return [*send(self, delayed_submissions)]
