"""Keeping many objects, such as futures, in step with their jobs, on one pair of threads."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from jobd.client.api import Client
from jobd.client.listener import Listener
from jobd.wire.errors import Code, JobdError
from jobd.wire.states import FINAL
from jobd.wire.views import EventView, JobView

# A report is called with its job whenever that may have changed, until the job is final, or with
# None if the job's record is gone. A report that raises JobdError is called again later.
Report = Callable[[JobView | None], None]

_RETRY_SECONDS = 1.0


class Follower:
    """An event only says which job to look at, so one that came before `watch` is no loss."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition()
        self._reports: dict[int, list[Report]] = {}
        self._stale: set[int] = set()
        self._thread: threading.Thread | None = None

    def watch(self, reports: Mapping[int, Report]) -> None:
        with self._changed:
            for job, report in reports.items():
                self._reports.setdefault(job, []).append(report)
            self._stale.update(reports)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="jobd follower", daemon=True)
                self._thread.start()

    def join(self) -> None:
        """Returns when every job has had its last report."""
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        listener = None
        while (jobs := self._next_jobs()) is not None:
            try:
                if listener is None or listener.error is not None:
                    listener = self._listen()
                self._refresh(jobs)
            except JobdError as error:
                logging.getLogger("jobd").warning("%s; still trying", error)
                with self._changed:
                    self._stale |= jobs
                time.sleep(_RETRY_SECONDS)
        if listener is not None:
            with suppress(JobdError):
                listener.stop()

    def _next_jobs(self) -> set[int] | None:
        """Returns None when nothing is left to watch, which ends the threads."""
        with self._changed:
            if not self._reports:
                self._thread = None
                return None
            self._changed.wait_for(lambda: self._stale, _RETRY_SECONDS)
            jobs, self._stale = self._stale & self._reports.keys(), set()
            return jobs

    def _listen(self) -> Listener:
        after = self._client.status().last_event
        with self._changed:
            self._stale.update(self._reports)
        return self._client.listen(self._mark_stale, after=after)

    def _mark_stale(self, event: EventView) -> None:
        with self._changed:
            if event.job is not None and event.job in self._reports:
                self._stale.add(event.job)
                self._changed.notify_all()

    def _refresh(self, jobs: set[int]) -> None:
        views: dict[int, JobView] = {}
        try:
            views = {view.id: view for view in self._client.jobs(jobs)}
        except JobdError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            if len(jobs) > 1:  # One missing record must not hide the others.
                for job in jobs:
                    self._refresh({job})
                return
        for job in sorted(jobs):
            self._report(job, views.get(job))

    def _report(self, job: int, view: JobView | None) -> None:
        for report in list(self._reports[job]):
            report(view)
            if view is None or view.state in FINAL:
                with self._changed:
                    self._reports[job].remove(report)
                    if not self._reports[job]:
                        del self._reports[job]
