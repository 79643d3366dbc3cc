"""Asking a daemon about all of this process's jobs at once."""

import threading
import time
from functools import cache

from submitit.core import logger
from submitit.core.core import InfoWatcher

from jobd.client import discovery
from jobd.client.api import Client
from jobd.wire.errors import JobdError
from jobd.wire.states import State
from jobd.wire.units import format_as_ranges
from jobd.wire.views import JobView

FOLDER_LABEL = "submitit.folder"
FORGOTTEN = {"State": "FORGOTTEN", "Message": "the daemon no longer has a record of it"}

_LONGEST_DELAY_SECONDS = 5
# After any other end, `jobd retry` may make the job live again.
_SETTLED = ("COMPLETED", "FORGOTTEN")
# Programs compare with Slurm's words. submitit takes a word that it does not know for an end.
_WORDS = {
    State.RUNNING: "RUNNING", State.SUSPENDED: "RUNNING", State.VACATING: "RUNNING",
    State.FINISHING: "COMPLETING", State.CANCELLING: "COMPLETING",
    State.SUCCEEDED: "COMPLETED", State.FAILED: "FAILED", State.CANCELLED: "CANCELLED",
    State.ABANDONED: "ABANDONED",
}  # fmt: skip


@cache
def client_at(socket: str, patience: float) -> Client:
    """Only a daemon that is found, and not named, is started again or reached on another host."""
    found = discovery.find().socket
    is_same = found.endswith(socket) or socket.endswith(found)  # Either may begin with `ssh://`.
    return Client(None if is_same else socket, patience=patience)


@cache
def watcher_of(socket: str) -> "Watcher":
    return Watcher(socket)


class Watcher(InfoWatcher):
    """While the daemon does not answer, each job keeps the state in which it was last seen."""

    def __init__(self, socket: str) -> None:
        super().__init__(_LONGEST_DELAY_SECONDS)
        self._socket = socket
        self._updating = threading.Lock()
        self._is_away = False

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return self.get_info(job_id, mode).get("State", "UNKNOWN")

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        if mode == "force":
            self._finished.discard(job_id)
        return super().get_info(job_id, mode)

    def forget(self, job_id: str) -> None:
        """A daemon with a new database gives out the same ids again."""
        with self._updating:
            self._finished.discard(job_id)
            self._info_dict.pop(job_id, None)

    def update(self) -> None:
        with self._updating:
            if ids := self._registered - self._finished:
                self._num_calls += 1
                self._ask(ids)
            self._last_status_check = time.time()

    def _ask(self, ids: set[str]) -> None:
        ranges = format_as_ranges(map(int, ids))
        try:
            found = {str(view.id): _info(view) for view in client_at(self._socket, 0).jobs(ranges)}
        except JobdError as error:
            if not self._is_away:
                logger.warning(f"jobd: {error}. The jobs go on, and it will be asked again.")
            self._is_away = True
            return
        self._is_away = False
        self._info_dict |= {job_id: found.get(job_id, FORGOTTEN) for job_id in ids}
        self._finished |= {job_id for job_id in ids if self._info_dict[job_id]["State"] in _SETTLED}


def _info(view: JobView) -> dict[str, str]:
    return {
        "JobID": str(view.id),
        "State": _WORDS.get(view.state, "PENDING"),
        "NodeList": ",".join(view.nodes),
        "Reason": view.reason or "",
        "Message": view.message or "",
        "Folder": view.labels.get(FOLDER_LABEL, ""),
    }
