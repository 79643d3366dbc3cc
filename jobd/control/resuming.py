"""`resume`: taking out of a request the jobs that are done or live, and saying why for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec.json import decode
from msgspec.structs import replace

from jobd.admission import results
from jobd.admission.request import Admission
from jobd.control import rivals
from jobd.control.service import Service, unavailable
from jobd.control.turns import Turn
from jobd.host.agents import FILE_DEADLINE
from jobd.jobdirs.results import Traces, what_changed
from jobd.state import deeds
from jobd.state.deeds import Earlier
from jobd.state.job import After, Span
from jobd.supervisor.common.requests import Admitted
from jobd.wire.errors import Code, JobdError
from jobd.wire.placeholders import with_numbers
from jobd.wire.states import CONFIRMED_GONE, State
from jobd.wire.views import Decision, Resumed

_CHECKS_IN_A_CALL = 5000
_STAYS = ("done", "live")

Kind = Literal["done", "live", "again", "new"]


class Resumption:
    """Its owner's lock is held from `decide` until the request has been stored."""

    def __init__(self, service: Service, admission: Admission, turn: Turn) -> None:
        self._service = service
        self._admission = admission
        self._turn = turn
        self._decisions: dict[int, list[Decision]] = {}  # By the spec's position.

    async def decide(self, specs: list[Admitted]) -> None:
        """Leaves in `specs` only what is to run. Raises JobdError to refuse the whole request."""
        items, read = self._admission.resumed, self._service.store.read
        owner = self._admission.request.caller.uid
        own = [specs[item].deed or 0 for item in items]
        known = await read(deeds.earlier(owner, own), False)
        afters = {after for item in items for after in specs[item].afters() if after}
        spans = {span for after in afters for span in after.spans()}
        newest = _newest(afters, await read(deeds.last_ends(spans), False))
        succeeded: list[tuple[Decision, Earlier]] = []
        throttle = None  # That of the jobs that are left to run, which the new ones share.
        for item in items:
            spec, decisions = specs[item], self._decisions.setdefault(item, [])
            for position, index in enumerate(spec.indices):
                earlier = known.get((spec.deed or 0, index))
                kind, why = _by_its_state(earlier, newest.get(spec.after_of(position)), item)
                decisions.append(Decision(item, index, kind, earlier and earlier.job, why))
                if earlier and kind == "done" and spec.files:
                    succeeded.append((decisions[-1], earlier))
                elif earlier and kind == "live" and earlier.throttle:
                    throttle = earlier.throttle.array
                await self._turn.give_way()
        await self._check_writers(succeeded, own)
        await self._check_files(succeeded)
        await self._require_free_results()
        for item, decisions in self._decisions.items():
            specs[item] = _only_what_runs(specs[item], decisions, throttle)
        for each in self._admission.request.notifications:
            left = (d for item in each.items for d in self._decisions.get(item, ()))
            each.earlier.extend(d.job for d in left if d.job and d.kind in _STAYS)

    async def _check_files(self, succeeded: Sequence[tuple[Decision, Earlier]]) -> None:
        uid, call = self._admission.request.caller.runs_as, self._service.here.agents.call
        for start in range(0, len(succeeded), _CHECKS_IN_A_CALL):
            part = succeeded[start : start + _CHECKS_IN_A_CALL]
            traces = [self._traces(*each) for each in part]
            with unavailable("cannot tell what is done, so nothing was submitted"):
                found = await call(uid, FILE_DEADLINE, what_changed, traces)
            for (decision, earlier), why in zip(part, found, strict=True):
                if why is not None:
                    decision.kind, decision.why = "again", f"job {earlier.job} succeeded, but {why}"

    def _traces(self, decision: Decision, earlier: Earlier) -> Traces:
        declared = self._admission.resumed[decision.item].inputs
        inputs = tuple(with_numbers(each, earlier.job, 1, decision.index) for each in declared)
        return Traces(inputs, earlier.inputs, decode(earlier.made or "[]", type=list[bytes]))

    async def _check_writers(
        self, succeeded: Sequence[tuple[Decision, Earlier]], own: list[int]
    ) -> None:
        """A result can be there, and be another job's by now."""
        since = min((earlier.sent_at or 0 for _, earlier in succeeded), default=math.inf)
        reading = deeds.other_declarers(self._admission.request.caller.uid, since, own)
        last: dict[str, tuple[float, int]] = {}
        for each in await self._service.store.read(reading, False) if succeeded else ():
            for place in results.own_places(each.description, each.job, each.array_index):
                last[place] = max(last.get(place, (0, 0)), (each.ended_at or math.inf, each.job))
            await self._turn.give_way()
        for decision, earlier in succeeded if last else ():
            of = self._admission.resumed[decision.item]
            for place in results.own_places(of, earlier.job, decision.index):
                if (writer := last.get(place)) and writer[0] > (earlier.sent_at or 0):
                    why = f"job {earlier.job} succeeded, but job {writer[1]} has since had {place}"
                    decision.kind, decision.why = "again", why

    async def _require_free_results(self) -> None:
        described = self._admission.resumed
        to_run = [d for d in self._all() if d.kind not in _STAYS and described[d.item].creates]
        if not (to_run and (claims := await rivals.live_claims(self._service))):
            return
        for decision in to_run:
            if clash := claims.clash(
                results.own_places(described[decision.item], None, decision.index)
            ):
                raise JobdError(Code.CONFLICT, rivals.words_for(clash), decision.item)
            await self._turn.give_way()

    def _all(self) -> Iterator[Decision]:
        return (each for decisions in self._decisions.values() for each in decisions)

    def counts(self, with_reasons: bool) -> Resumed | None:
        if not self._decisions:
            return None
        counts = Resumed(decisions=list(self._all()) if with_reasons else [])
        for decision in self._all():
            setattr(counts, decision.kind, getattr(counts, decision.kind) + 1)
        return counts

    def ids_of(self, item: int, made: range) -> Sequence[int]:
        """All of a spec's jobs, old and new, in the order of its indices."""
        if item not in self._decisions:
            return made
        new = iter(made)
        return [d.job if d.job and d.kind in _STAYS else next(new) for d in self._decisions[item]]


def _newest(
    afters: set[After], ends: Mapping[Span, float]
) -> dict[After | None, tuple[int, float]]:
    """For each: the highest id that it names, and when the last of its jobs ended."""
    spanned = ((after, after.spans()) for after in afters)
    return {
        after: (max(span.last for span in spans), max(ends.get(span, 0) for span in spans))
        for after, spans in spanned
    }


def _by_its_state(
    earlier: Earlier | None, before_it: tuple[int, float] | None, item: int
) -> tuple[Kind, str]:
    if earlier is None:
        return "new", "no earlier job did this"
    job, state = earlier.job, earlier.state
    if state is State.ABANDONED:
        message = f"its earlier job, {job}, was abandoned, so that may still be running"
        raise JobdError(Code.CONFLICT, message, item)
    if state not in CONFIRMED_GONE:
        return "live", f"job {job} is {state}"
    if state is State.CANCELLED:
        return "again", f"job {job} was cancelled"
    if state is State.FAILED:
        return "again", f"job {job} failed ({earlier.reason})"
    if before_it and (before_it[0] > job or before_it[1] > (earlier.sent_at or 0)):
        return "again", f"job {job} succeeded, but what it runs after has been submitted again"
    return "done", f"job {job} succeeded"


def _only_what_runs(spec: Admitted, decisions: list[Decision], throttle: int | None) -> Admitted:
    places = [place for place, each in enumerate(decisions) if each.kind not in _STAYS]
    if len(places) == len(decisions) and throttle is None:
        return spec
    return replace(
        spec,
        indices=[spec.indices[place] for place in places],
        each=[spec.each[place] for place in places] if spec.each else (),
        throttle=spec.throttle or throttle,
    )
