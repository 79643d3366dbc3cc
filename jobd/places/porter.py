"""Staging and collecting for a remote place. Each step is one call for all the jobs in a slice."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from itertools import takewhile
from typing import ParamSpec, Protocol, TypeVar

import anyio
from msgspec.structs import replace

from jobd.host.agents import FILE_DEADLINE, AgentError, Agents, Hung
from jobd.jobdirs import collection, inputs, results
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import (
    Collected,
    Cursor,
    Hindered,
    Missing,
    Partway,
    Transfer,
    Transferred,
    Trouble,
)
from jobd.places import expiry, ferry, inbound, outbound
from jobd.places.parcels import Failed, Outcome, Parcel, Position, Whole
from jobd.places.place import Place

P = ParamSpec("P")
T = TypeVar("T")

# For how long an input stays in the cache there after its last use, and on a disk that is full.
_KEPT, _KEPT_IF_FULL = 24 * 3600.0, 600.0
# A Python call that was sent before an upgrade needs the old code, and may wait long in a queue.
_CODE_KEPT = 90 * 24 * 3600.0
_FIRST_SWEEP, _SWEEP = 60.0, 3600.0

_Answers = list[Transferred | None]  # None for a job that there was no time for.


class Link(Protocol):
    """What the porter needs of a remote place."""

    name: str

    def layout(self, uid: int) -> Layout: ...

    async def ready(self) -> object: ...

    async def lost(self) -> None: ...

    async def channel(self, module: str, function: str) -> ferry.Opening: ...

    async def work(
        self, uid: int, job: int, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T: ...


class Porter:
    def __init__(self, link: Link, here: Place) -> None:
        self._link = link
        self._here = here.agents
        self._ferry = Agents()  # It gets one call at a time, so it is always the same agent.
        self._turn = anyio.Lock()
        self._long_turn = anyio.Lock()  # So that a new job waits behind one long copy at most.
        self._crossing: anyio.CancelScope | None = None

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._sweep)
                while True:
                    await self._link.lost()
                    if self._crossing:
                        self._crossing.cancel()
                    await self._ferry.aclose()
        finally:
            await self._ferry.aclose()

    async def _sweep(self) -> None:
        await anyio.sleep(_FIRST_SWEEP)
        while True:
            await self._expire(os.geteuid(), _KEPT)
            with suppress(AgentError):
                await self._link.work(os.geteuid(), 0, expiry.expire_code, _CODE_KEPT)
            await anyio.sleep(_SWEEP)

    async def _expire(self, uid: int, age: float) -> None:
        with suppress(AgentError):
            await self._link.ready()
            layout = self._link.layout(uid)
            await self._link.work(uid, 0, outbound.expire, layout, self._cache(layout), age)

    def _cache(self, layout: Layout) -> str:
        """Backends can share an account and a `jobs_dir`, and would take each other's drafts."""
        return f"{layout.home}/inputs/{self._link.name}"

    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        try:
            answers = _reached(await self._stage(uid, transfers))
        except Hung:
            raise  # One job's files may be the cause, so each is then tried alone.
        except AgentError as error:
            return [Hindered(str(error))] * len(transfers)
        if any(isinstance(each, Hindered) and each.lacks_room for each in answers):
            await self._expire(uid, _KEPT_IF_FULL)
        return answers

    async def _stage(self, uid: int, transfers: list[Transfer]) -> _Answers:
        await self._link.ready()
        layout, first = self._link.layout(uid), transfers[0]
        cache = self._cache(layout)
        surveys = await self._here.call(uid, FILE_DEADLINE, outbound.survey, transfers)
        jobs = list(zip(transfers, surveys, strict=False))
        answers: _Answers = [
            *await self._link.work(uid, first.job, outbound.stage, layout, cache, jobs)
        ]
        waiting = {n: cursor for n, cursor in _cursors(answers).items() if cursor.awaited}
        wanted = {n: outbound.parcels(cache, transfers[n], waiting[n]) for n in waiting}
        parcels = {key: parcel for some in wanted.values() for key, parcel in some.items()}
        outcomes = await self._carry(uid, first, list(parcels.values()), outward=True)
        supplied: dict[int, tuple[Transfer, outbound.Survey]] = {}
        for n, cursor in waiting.items():
            own = {key: outcomes.get(parcel.folder) for key, parcel in wanted[n].items()}
            if all(isinstance(each, Whole) for each in own.values()):
                supplied[n] = replace(transfers[n], cursor=cursor), outbound.Survey(cursor)
                answers[n] = None
            else:
                answers[n] = _unsupplied(cursor, own) if not n or any(own.values()) else None
        if supplied:
            jobs = list(supplied.values())
            staged = await self._link.work(uid, first.job, outbound.stage, layout, cache, jobs)
            for n, answer in zip(supplied, staged, strict=False):
                answers[n] = answer
        return answers

    async def collect(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        going = [each for each in transfers if not each.give_up]
        try:
            found = _reached(await self._collect(uid, going)) if going else []
        except AgentError as error:
            if isinstance(error, Hung) and len(going) > 1:
                raise
            found = [Hindered(str(error))] * len(going)
        rest = iter(found)
        given_up = Trouble("it was given up")
        answers = _reached([given_up if each.give_up else next(rest, None) for each in transfers])
        ended = [
            each
            for each, answer in zip(transfers, answers, strict=False)
            if each.collect_to and _is_unsuccessful_end(each, answer)
        ]
        if ended:
            await self._here.call(uid, FILE_DEADLINE, inbound.discard, ended)
        return answers

    async def _collect(self, uid: int, transfers: list[Transfer]) -> _Answers:
        await self._link.ready()
        layout, first = self._link.layout(uid), transfers[0]
        answers: _Answers = [Partway(each.cursor) if each.cursor else None for each in transfers]
        if not all(answers):
            found = await self._link.work(uid, first.job, inbound.find, layout, transfers)
            answers = [*map(_believed, transfers, found)]
        cursors = _cursors(answers)
        parcels = {n: inbound.parcel(layout, transfers[n], cursors[n]) for n in cursors}
        outcomes = await self._carry(uid, first, list(parcels.values()), outward=False)
        arrived: dict[int, tuple[Transfer, Cursor]] = {}
        for n, cursor in cursors.items():
            match outcome := outcomes.get(parcels[n].folder):
                case Whole():
                    arrived[n] = transfers[n], cursor
                case Position():
                    answers[n] = Partway(replace(cursor, copied=outcome.copied))
                case Failed(unread=None):
                    error = OSError(outcome.errno, outcome.why)
                    answers[n] = collection.unwritable(transfers[n].collect_to, error)
                case Failed():
                    answers[n] = results.unreadable(outcome.unreadable())
                case None if n:
                    del answers[n:]
                    break
        if arrived:
            jobs = list(arrived.values())
            delivered = await self._here.call(uid, FILE_DEADLINE, inbound.deliver, jobs)
            for n, answer in zip(arrived, delivered, strict=True):
                answers[n] = answer
        return answers

    async def _carry(
        self, uid: int, first: Transfer, parcels: list[Parcel], outward: bool
    ) -> dict[bytes, Outcome]:
        if not parcels:
            return {}
        async with AsyncExitStack() as turns:
            for lock in (self._long_turn, self._turn) if first.cursor else (self._turn,):
                await turns.enter_async_context(lock)
            with anyio.CancelScope() as self._crossing:
                opening = await self._link.channel(ferry.__name__, ferry.serve.__name__)
                call = self._ferry.call
                return await call(uid, FILE_DEADLINE, ferry.carry, opening, parcels, outward)
        raise AgentError("the link was lost while its files were on their way")


def _reached(answers: _Answers) -> list[Transferred]:
    return [each for each in takewhile(bool, answers) if each]


def _cursors(answers: _Answers) -> dict[int, Cursor]:
    return {n: each.cursor for n, each in enumerate(answers) if isinstance(each, Partway)}


def _is_unsuccessful_end(transfer: Transfer, answer: Transferred) -> bool:
    """After a mere setback the draft stays, for the next try to go on with."""
    if isinstance(answer, Hindered):
        return transfer.cancelled
    return isinstance(answer, Trouble | Missing)


def _believed(transfer: Transfer, answer: Transferred) -> Transferred:
    """Only this machine says where results are, and whether any are to come."""
    if isinstance(answer, Collected) or (isinstance(answer, Partway) and not transfer.collect_to):
        return Collected([])
    return answer


def _unsupplied(cursor: Cursor, outcomes: dict[str, Outcome | None]) -> Transferred:
    for outcome in outcomes.values():
        if isinstance(outcome, Failed) and outcome.unread is not None:
            return inputs.unreadable(outcome.unreadable())
        if isinstance(outcome, Failed):
            return inputs.unwritable(outcome.errno, outcome.why)
    awaited = tuple(key for key, each in outcomes.items() if not isinstance(each, Whole))
    copied = sum(each.copied for each in outcomes.values() if isinstance(each, Position))
    return Partway(replace(cursor, awaited=awaited, copied=max(copied, cursor.copied)))
