"""submitit's handle on a job."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit.core import logger
from submitit.core.core import Job, R
from submitit.core.utils import UncompletedJobError

from jobd.client.link import PATIENCE_SECONDS
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Selector
from jobd.wire.states import Reason
from jobd.workflows.submitit.files import has_succeeded
from jobd.workflows.submitit.watcher import FOLDER_LABEL, FORGOTTEN, Watcher, client_at, watcher_of

_LIVE = ("UNKNOWN", "PENDING", "RUNNING", "COMPLETING")


class JobdJob(Job[R]):
    """Every daemon has its own job 7, so a job is known by its socket and its folder too."""

    def __init__(
        self, folder: Path | str, job_id: str, tasks: Sequence[int] = (0,), socket: str = ""
    ) -> None:
        self._socket, self._folder = socket, str(folder)
        if socket:
            self.watcher.forget(job_id)
        super().__init__(folder, job_id, tasks)
        for task in self._sub_jobs:  # submitit makes these, and knows of no socket.
            vars(task)["_socket"] = socket

    @property
    def watcher(self) -> Watcher:  # type: ignore[override]
        return watcher_of(self._socket)

    def get_info(self, mode: str = "force") -> dict[str, str]:
        info = self.watcher.get_info(self.job_id, mode)
        return dict(info if info.get("Folder", self._folder) == self._folder else FORGOTTEN)

    @property
    def state(self) -> str:
        return self.get_info("standard").get("State", "UNKNOWN")

    def done(self, force_check: bool = False) -> bool:
        """A stored exception is not yet the end, since jobd may run the job again."""
        if all(has_succeeded(task.paths) for task in self._sub_jobs or [self]):
            return True
        info = self.get_info("force" if force_check else "standard")
        return info.get("State", "UNKNOWN") not in _LIVE

    def cancel(self, check: bool = True) -> None:
        """Returns once the request is stored. The job is CANCELLED when it is confirmed gone."""
        select = Selector(ids=self.job_id, labels={FOLDER_LABEL: self._folder})
        try:
            client = client_at(self._socket, PATIENCE_SECONDS if check else 0)
            for result in client.apply(select, Cancel(message="cancelled through submitit")):
                if result.error:
                    raise JobdError(result.error.code, result.error.message)
        except JobdError as error:
            if error.code is Code.NOT_FOUND:
                return
            if check:
                raise
            logger.warning(f"jobd: job {self.job_id} may not have been cancelled: {error}")

    def _get_outcome_and_result(self) -> tuple[str, Any]:
        info = self.get_info("cache")
        may_arrive = info.get("State") in ("COMPLETED", *_LIVE) or info.get("Reason") == Reason.EXIT
        self._results_timeout_s = Job._results_timeout_s if may_arrive else 0
        try:
            return super()._get_outcome_and_result()
        except UncompletedJobError as error:
            if not info.get("Message"):
                raise
            raise UncompletedJobError(f"Job {self.job_id}: {info['Message']}.\n{error}") from None
