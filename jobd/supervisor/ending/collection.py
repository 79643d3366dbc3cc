"""From a confirmed success to a final state, for a job that has declared results."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from jobd.jobdirs.records import Collected, Hindered, Missing, Partway, Transferred, Trouble
from jobd.state import writes
from jobd.state.job import Job
from jobd.state.machine import End
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.copies import Copies
from jobd.supervisor.common.messages import Copied
from jobd.supervisor.common.timers import back_off
from jobd.supervisor.ending import verdict
from jobd.supervisor.ending.gate import Confirmed, Evidence
from jobd.supervisor.ending.verdict import Verdict
from jobd.wire.states import Reason

_LOOK_AGAIN = 1.0
_LONGEST_PAUSE = 30.0
_STILL_THERE = "its directory stays until `jobd remove`, and `jobd fetch` copies from it"


class Collection:
    def __init__(
        self,
        books: Books,
        backend: str,
        cache_time: Callable[[], float],
        end: Callable[[Job, Evidence, Verdict], None],
    ) -> None:
        self._books = books
        self._cache_time = cache_time
        self._end = end
        self._copies = Copies(books, backend, collects=True)
        self._setbacks: dict[Job, tuple[int, str]] = {}  # How many, and the last one's words.

    def begin(self, job: Job) -> None:
        self._books.timers.cancel((self, job))
        self._copies.add(job)

    def stop(self, job: Job) -> None:
        """It gets one more slice, in which it either finishes or takes its draft away."""
        if job in self._copies:
            self._copies.hurry(job)
        else:
            self.begin(job)

    def why(self, job: Job) -> tuple[Reason, str]:
        if job in self._setbacks and not self._copies.progress(job):
            return Reason.COLLECTING, self._setbacks[job][1]
        return Reason.COLLECTING, f"its results are being collected{self._copies.progress(job)}"

    def advance(self) -> None:
        self._copies.advance()

    def copied(self, news: Copied) -> None:
        for job, outcome in self._copies.results(news):
            if result := self._judge(job, outcome, news.effect.began):
                self._setbacks.pop(job, None)
                self._end(job, Confirmed(), result)

    def _judge(self, job: Job, outcome: Transferred, began: float) -> Verdict | None:
        books = self._books
        if isinstance(outcome, Collected):
            books.writes.append(writes.results_made(job.id, outcome.made))
            return verdict.SUCCESS
        if isinstance(outcome, Partway):
            if job.cancelled:
                self._copies.hurry(job)
            return None
        if job.stop and job.cancelled:
            job.keep = True  # Not even a later attempt's end may delete what is not safe.
            words = f"its results were not collected; {_STILL_THERE}"
            return Verdict(End.CANCELLED, job.stop.reason, words)
        assert job.attempt is not None
        if isinstance(outcome, Missing):
            if began >= books.steady(job.attempt.confirmed_at or 0) + self._cache_time():
                return verdict.failure(Reason.MISSING_OUTPUT, outcome.message)
            self._wait(job, f"{outcome.message}, unless a mount's cache hides it", _LOOK_AGAIN)
        elif isinstance(outcome, Hindered):
            self._wait(job, f"{outcome.message}; jobd keeps trying", _LONGEST_PAUSE)
        else:
            assert isinstance(outcome, Trouble)
            job.keep, message = True, f"{outcome.message}; {_STILL_THERE}"
            return replace(verdict.failure(Reason.NOT_COLLECTED, message), retention=None)
        return None

    def _wait(self, job: Job, why: str, longest: float) -> None:
        count, last = self._setbacks.get(job, (0, ""))
        self._setbacks[job] = count + 1, why
        if why != last:
            self._books.record(job, "note", why, Reason.COLLECTING)
        when = self._books.now.steady + back_off(count + 1, longest=longest)
        self._books.timers.set((self, job), when, partial(self.begin, job))
