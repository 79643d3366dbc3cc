"""Whether what a job runs after is met, now.

Ranges stay ranges. Each is counted once by the store, is shared by all who wait for it, and is then
kept up to date as its jobs end or are retried.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import islice

from jobd.state.job import After, Job, Need, Span
from jobd.state.reads import SpanFacts
from jobd.supervisor.common.books import Books
from jobd.wire.states import FINAL, State

_MOST_SEARCHED = 1000  # For the ids that a message names.


class _Awaited:
    """How the jobs of one span stand."""

    __slots__ = ("conditions", "expired", "facts", "first_live", "last_ends", "span")

    def __init__(self, span: Span, facts: SpanFacts, books: Books) -> None:
        self.span = span
        self.facts = facts
        self.expired = facts.stored <= span.last - span.first
        self.last_ends = {name: books.steady(at) for name, at in facts.last_ends.items()}
        self.first_live = span.first  # No job before this one is live.
        self.conditions: dict[Condition, None] = {}


class Condition:
    """What all jobs with the same `After` wait for, so that two arrays cost their sum."""

    __slots__ = ("_failed", "_last_ends", "_pending", "_spans", "after", "jobs")

    def __init__(self, after: After, spans: list[_Awaited]) -> None:
        self.after = after
        self.jobs: dict[Job, None] = {}  # Those that are not final.
        self._spans = spans
        self._pending = dict.fromkeys(each for each in spans if each.facts.live)
        self._failed = dict.fromkeys(each for each in spans if each.facts.unmet)
        self._last_ends: dict[str, float] | None = None

    @property
    def all_have_ended(self) -> bool:
        return not (self._pending or self._failed)

    @property
    def met(self) -> bool:
        return not (self._pending or self.failed)

    @property
    def failed(self) -> bool:
        """Whether its jobs can no longer run, unless one of those before them is retried."""
        if self._failed or self._pending or self.after.failure is None:
            return bool(self._failed)
        return not any(each.facts.failures for each in self._spans)

    def unmet(self, besides: Container[int] = ()) -> tuple[int, State] | None:
        """A job whose end does not count, with its state."""
        ends = (end for each in self._failed for end in each.facts.unmet.items())
        return next((end for end in ends if end[0] not in besides), None)

    def expired(self) -> Span | None:
        """Ids that had to succeed, among which the record of a job has expired."""
        spans = (each.span for each in self._spans if each.expired)
        return next((span for span in spans if span.need is Need.SUCCESS), None)

    def last_ends(self) -> dict[str, float]:
        """For each backend, when the last of those that ran there ended, on the steady clock."""
        if self._last_ends is None:
            ends = (end for each in self._spans for end in each.last_ends.items())
            self._last_ends = dict(sorted(ends))  # The latest of each backend comes last.
        return self._last_ends

    def live(self, jobs: Mapping[int, Job], most: int) -> tuple[list[int], int]:
        """Some of the jobs that have yet to end, and how many there are."""
        found = (job for each in self._pending for job in _live_in(each, jobs))
        return list(islice(found, most)), sum(each.facts.live for each in self._pending)

    def update(self, changed: _Awaited) -> None:
        self._last_ends = None
        facts = changed.facts
        for spans, belongs in ((self._pending, facts.live), (self._failed, facts.unmet)):
            if belongs:
                spans[changed] = None
            else:
                spans.pop(changed, None)


def _live_in(awaited: _Awaited, jobs: Mapping[int, Job]) -> Iterator[int]:
    def is_live(number: int) -> bool:
        return number in jobs and jobs[number].state not in FINAL

    end = awaited.span.last + 1
    awaited.first_live = start = next(filter(is_live, range(awaited.first_live, end)), end)
    return filter(is_live, range(start, min(start + _MOST_SEARCHED, end)))


class Dependencies:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._awaited: dict[Span, _Awaited] = {}
        self._conditions: dict[After, Condition] = {}
        # A span of up to 2**n ids is filed under n, in the one or two blocks of 2**n that it
        # touches. So the spans that hold an id are found with one look for each n.
        self._blocks: dict[int, dict[int, dict[_Awaited, None]]] = {}
        self._maybe_unused: dict[Condition | _Awaited, None] = {}

    def unknown_spans(self, afters: Iterable[After | None]) -> set[Span]:
        """Those whose facts have to be read from the store before a step that names them."""
        new = (after for after in set(afters) if after and after not in self._conditions)
        return {span for after in new for span in after.spans() if span not in self._awaited}

    def learn(self, facts: Mapping[Span, SpanFacts]) -> None:
        """This must come first in a step, while the store and memory still agree."""
        for span, each in facts.items():
            awaited = self._awaited[span] = _Awaited(span, each, self._books)
            self._maybe_unused[awaited] = None
            size, blocks = _place_of(span)
            for block in blocks:
                self._blocks.setdefault(size, {}).setdefault(block, {})[awaited] = None

    def condition(self, after: After) -> Condition:
        if (condition := self._conditions.get(after)) is None:
            spans = [self._awaited[span] for span in after.spans()]
            condition = self._conditions[after] = Condition(after, spans)
            self._maybe_unused[condition] = None
            for each in spans:
                each.conditions[condition] = None
        return condition

    def find(self, job: Job) -> Condition | None:
        return self._conditions.get(job.after) if job.after else None

    def waiting_for(self, job: int) -> Iterator[Condition]:
        return (condition for each in self._holding(job) for condition in each.conditions)

    def has_failed_a_live_job(self, job: int) -> bool:
        return any(job in e.facts.unmet or job in e.facts.failures for e in self._holding(job))

    def ended(self, job: Job) -> list[Condition]:
        """Returns the conditions that have thereby been met, or have failed."""
        if condition := self.find(job):
            condition.jobs.pop(job, None)
            self._maybe_unused[condition] = None
        decided = []
        for awaited in self._holding(job.id):
            facts = awaited.facts
            was_unmet = bool(facts.unmet)
            facts.live -= 1
            if job.attempt is not None or job.number > 1:
                awaited.last_ends[job.backend] = self._books.now.steady
            facts.note_end(awaited.span.need, job.id, job.state)
            if not facts.live or was_unmet != bool(facts.unmet):
                for condition in awaited.conditions:
                    had_failed = condition.failed
                    condition.update(awaited)
                    if condition.met or (condition.failed and not had_failed):
                        decided.append(condition)
        return decided

    def retried(self, job: Job) -> list[Condition]:
        """Returns the conditions that are thereby no longer met."""
        undone = []
        for awaited in self._holding(job.id):
            facts = awaited.facts
            facts.live += 1
            facts.failures.discard(job.id)
            awaited.first_live = min(awaited.first_live, job.id)
            was_unmet = facts.unmet.pop(job.id, None)
            if facts.live == 1 or (was_unmet and not facts.unmet):
                for condition in awaited.conditions:
                    if condition.all_have_ended:
                        undone.append(condition)
                    condition.update(awaited)
        return undone

    def forget_unused(self) -> None:
        while self._maybe_unused:
            each, _ = self._maybe_unused.popitem()
            if isinstance(each, Condition) and not each.jobs:
                del self._conditions[each.after]
                for awaited in map(self._awaited.__getitem__, each.after.spans()):
                    del awaited.conditions[each]
                    self._maybe_unused[awaited] = None
            elif isinstance(each, _Awaited) and not each.conditions:
                self._forget(each)

    def _forget(self, awaited: _Awaited) -> None:
        del self._awaited[awaited.span]
        size, blocks = _place_of(awaited.span)
        for block in blocks:
            del self._blocks[size][block][awaited]
            if not self._blocks[size][block]:
                del self._blocks[size][block]
        if not self._blocks[size]:
            del self._blocks[size]

    def _holding(self, job: int) -> list[_Awaited]:
        return [
            each
            for size, blocks in self._blocks.items()
            for each in blocks.get(job >> size, ())
            if each.span.first <= job <= each.span.last
        ]


def _place_of(span: Span) -> tuple[int, range]:
    size = (span.last - span.first).bit_length()
    return size, range(span.first >> size, (span.last >> size) + 1)
