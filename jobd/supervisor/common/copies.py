"""Whose files are copied next. A copy goes a slice at a time, so a large one holds up no other.

New jobs go first, many to a call, since most copies are over at once. The rest take turns.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

from jobd.jobdirs.records import Cursor, Hindered, Partway, Transferred, Trouble
from jobd.state.job import Job
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Copied, Copy, Errand
from jobd.wire.units import format_size

_JOBS_IN_A_CALL = 250
# These limits are for each owner. A call that is overdue may hang, and leaves its place to others.
_CALLS, _CALLS_WITH_OVERDUE, _OVERDUE = 4, 32, 2.0
_TAKING_TURNS = 16  # If all did, none would finish until nearly all had.


class _Queue:
    def __init__(self) -> None:
        self.new: deque[Job] = deque()
        self.long: deque[Job] = deque()  # Each gets a call of its own, unless they share it.
        self.calls: dict[Copy, bool] = {}  # Under way, and whether for a long one.


class Copies:
    def __init__(self, books: Books, backend: str, collects: bool) -> None:
        self._books = books
        self._backend = backend
        self._collects = collects
        self._queues: defaultdict[int, _Queue] = defaultdict(_Queue)
        self._tokens: dict[Job, str] = {}  # Of the attempts that are here.
        self._cursors: dict[Job, Cursor] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._tokens

    def add(self, job: Job) -> None:
        assert job.attempt is not None
        self._tokens[job] = job.attempt.submission.token
        self._queues[job.uid].new.append(job)

    def drop(self, job: Job) -> None:
        self._tokens.pop(job, None)
        self._cursors.pop(job, None)

    def progress(self, job: Job) -> str:
        """The end of a sentence about the copy."""
        if (cursor := self._cursors.get(job)) is None:
            return ""
        return f": {format_size(cursor.copied)} of {format_size(max(cursor.total, cursor.copied))}"

    def results(self, news: Copied) -> Iterator[tuple[Job, Transferred]]:
        """Those that are partway stay here, unless they are dropped. The others have left."""
        effect, answer = news.effect, news.answer
        queue = self._queues[effect.uid]
        del queue.calls[effect]
        self._books.copying.difference_update(errand.job for errand in effect.errands)
        unreached = []
        for position, errand in enumerate(effect.errands):
            job = self._books.jobs.get(errand.job)
            if job is None or self._tokens.get(job) != errand.token:
                continue
            if isinstance(answer, Trouble) and len(effect.errands) > 1:
                queue.long.append(job)  # One of them may hang, and must not take the rest with it.
            elif not isinstance(answer, Trouble) and position >= len(answer):
                unreached.append(job)
            else:
                outcome = (
                    Hindered(answer.message) if isinstance(answer, Trouble) else answer[position]
                )
                if isinstance(outcome, Partway):
                    # One that has begun keeps its place among those that take turns.
                    place = _TAKING_TURNS - _CALLS if job in self._cursors else len(queue.long)
                    queue.long.insert(place, job)
                    self._cursors[job] = outcome.cursor
                else:
                    self.drop(job)
                yield job, outcome
        queue.new.extendleft(reversed(unreached))

    def hurry(self, job: Job) -> None:
        """For a job that has been told to stop, and is not to wait for its turn."""
        if job in (long := self._queues[job.uid].long):
            long.remove(job)
            long.appendleft(job)

    def advance(self) -> None:
        for uid, queue in list(self._queues.items()):
            while self._send(uid, queue, is_long=False) or self._send(uid, queue, is_long=True):
                pass
            if queue.new or queue.long:
                self._books.timers.set((self, uid), self._books.now.steady + _OVERDUE)
            elif not queue.calls:
                del self._queues[uid]

    def _send(self, uid: int, queue: _Queue, is_long: bool) -> bool:
        books, waiting = self._books, queue.long if is_long else queue.new
        alike = [call for call, long in queue.calls.items() if long == is_long]
        recent = sum(books.now.steady - call.began < _OVERDUE for call in alike)
        if recent >= _CALLS or len(alike) >= _CALLS_WITH_OVERDUE:
            return False
        errands, busy = list[Errand](), list[Job]()
        most = self._gather(waiting) if is_long else _JOBS_IN_A_CALL
        while waiting and len(errands) < most:
            if (job := waiting.popleft()) not in self._tokens:
                continue
            if job.id in books.copying:  # A slice for its last attempt has yet to come back.
                busy.append(job)
                continue
            books.copying.add(job.id)
            cursor = self._cursors.get(job)
            give_up = job.cancelled and cursor is not None
            token = self._tokens[job]
            errands.append(Errand(job.id, job.number, token, cursor, give_up, job.cancelled))
        waiting.extend(busy)
        if errands:
            call = Copy(self._backend, uid, self._collects, errands, books.now.steady)
            queue.calls[call] = is_long
            books.effects.append(call)
        return bool(errands)

    def _gather(self, long: deque[Job]) -> int:
        """Brings forward those that wait for the same input as the first. Says how many go now."""

        def awaited(job: Job) -> tuple[str, ...]:
            return self._cursors[job].awaited[:1] if job in self._cursors else ()

        if not long or not (key := awaited(long[0])):
            return 1
        alike, others = (
            [j for j in long if awaited(j) == key],
            [j for j in long if awaited(j) != key],
        )
        long.clear()
        long.extend(alike[:_JOBS_IN_A_CALL] + others + alike[_JOBS_IN_A_CALL:])
        return min(len(alike), _JOBS_IN_A_CALL)
