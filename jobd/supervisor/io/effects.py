"""Carrying out effects. Whatever goes wrong in one comes back as "could not tell"."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence, Sized
from types import UnionType
from typing import Protocol, TypeVar

from jobd.drivers.base import Driver
from jobd.drivers.contract import (
    Action,
    DriverError,
    NoAnswer,
    PartlyRefused,
    SubmitAnswer,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.workers import post
from jobd.host import commands
from jobd.host.agents import FILE_DEADLINE, AgentError
from jobd.jobdirs import (
    applications,
    collection,
    frame,
    inputs,
    logs,
    markers,
    prepare,
    removal,
    results,
    soundings,
    stamp,
)
from jobd.jobdirs.records import (
    CollectAnswer,
    Markers,
    Ready,
    StageAnswer,
    Transferred,
    Trouble,
    WrapperOutput,
)
from jobd.jobdirs.watch import Watchers
from jobd.places.place import Places
from jobd.state import reads
from jobd.state.reads import RemovalFacts
from jobd.state.store import Store, StoreError
from jobd.supervisor.common import messages
from jobd.supervisor.common.messages import Effect, News
from jobd.supervisor.ending import workdirs
from jobd.supervisor.io import transfers
from jobd.supervisor.sending import launches
from jobd.wire.errors import Code
from jobd.wire.views import ErrorView

T = TypeVar("T")
log = logging.getLogger(__name__)

AGENT_MODULES = tuple(
    module.__name__
    for module in (
        applications, collection, commands, frame, inputs, logs, markers, prepare, removal, results,
        post, soundings, stamp,
    )
)  # fmt: skip
_NOTIFY_DEADLINE = 60.0


class Advisers(Protocol):
    """The hooks that have a say in an effect."""

    async def objections_to_cleanup(self, jobs: Sequence[int]) -> dict[int, str]: ...

    async def rank(self, urgent: int, candidates: Sequence[int]) -> list[int] | None: ...


Hirer = Callable[[messages.Hire], Awaitable[str | None]]  # It answers with any refusal.


async def _one_each(
    asked: Sized,
    work: Awaitable[Sequence[T]],
    kinds: UnionType | type = object,
    sliced: bool = False,
) -> list[T]:
    """Another machine or a plugin may answer anything, and the core relies on what it is given.

    Work that is `sliced` answers for the first item, and for as many more as it has time for.
    """
    answers = list(await work)
    if not (1 if sliced else len(asked)) <= len(answers) <= len(asked):
        raise AgentError(f"there were {len(answers)} answers to {len(asked)} requests")
    for answer in answers:
        if not isinstance(answer, kinds):
            raise AgentError(f"the answer {type(answer).__name__} does not fit its request")
    return answers


class Effects:
    def __init__(
        self,
        store: Store,
        places: Places,
        drivers: Mapping[str, Driver],
        watchers: Watchers,
        advisers: Advisers,
        hire: Hirer,
    ) -> None:
        self._hire = hire
        self._store = store
        self._places = places
        self._drivers = drivers
        self._watchers = watchers
        self._advisers = advisers
        self._folders: dict[str, frozenset[messages.Folder]] = {}
        self._last_trouble: dict[str, str] = {}

    async def perform(self, effect: Effect) -> News | None:
        match effect:
            case messages.Prepare(backend):
                answers = await self._try(self._jobs_dir_of(backend), self._prepare(effect))
                return messages.Prepared(effect, answers)
            case messages.Copy():
                return messages.Copied(effect, await self._try("copying", self._copy(effect)))
            case messages.Notify():
                return messages.Notified(effect, await self._try("notify", self._notify(effect)))
            case messages.Hire(backend):
                return messages.Hired(effect, await self._try(backend, self._hire(effect)))
            case messages.CloseWorkers(backend, uid, workers):
                await self._try(backend, self._drivers[backend].close_workers(uid, workers))
            case messages.FetchMail(backend, uid, workers, stored):
                fetching = self._drivers[backend].fetch_mail(uid, workers, stored)
                return messages.MailFetched(effect, await self._try(f"{backend}'s mail", fetching))
            case messages.Submit(backend, parcels):
                answer = await self._try(f"submitting to {backend}", self._submit(effect))
                if isinstance(answer, Trouble):
                    answer = [Unknown(answer.message)] * len(parcels)
                return messages.Submitted(effect, answer)
            case messages.Observe():
                return await self._observe(effect)
            case messages.Inspect(backend):
                seen = await self._try(self._jobs_dir_of(backend), self._inspect(effect))
                return messages.Inspected(effect, seen)
            case messages.Control(backend):
                return messages.Controlled(
                    effect, await self._try(f"controlling {backend}", self._control(effect))
                )
            case messages.Account(backend, attempts):
                usage = self._drivers[backend].usage(attempts)
                return messages.Accounted(effect, await self._try(f"{backend}'s usage", usage))
            case messages.CancelStrays(backend):
                await self._try(f"controlling {backend}", self._cancel_strays(effect))
            case messages.Watch():
                self._watch(effect)
            case messages.RunWrappers():
                output = await self._try("wrappers", self._run_wrappers(effect))
                return messages.WrappersRan(effect, output)
            case messages.Rank(_, urgent, candidates):
                order = await self._try("preempt_rank", self._advisers.rank(urgent, candidates))
                return messages.Ranked(effect, None if isinstance(order, Trouble) else order)
            case messages.Discard():
                return messages.Discarded(
                    effect, await self._try("clean-up", self._discard(effect))
                )
            case messages.Remove():
                return messages.Removed(await self._remove(effect))
            case messages.FindExpired(cutoffs, limit):
                found = await self._try("clean-up", self._store.read(reads.expired(cutoffs, limit)))
                return (
                    messages.Expired([]) if isinstance(found, Trouble) else messages.Expired(*found)
                )
        return None

    async def _try(self, subject: str, work: Awaitable[T]) -> T | Trouble:
        """Logs a trouble when it begins and when it ends, not each time that it is met."""
        try:
            result = await work
        except Exception as error:
            expected = isinstance(error, DriverError | AgentError | StoreError)
            message = str(error) if expected else repr(error)
            if self._last_trouble.get(subject) != message:
                self._last_trouble[subject] = message
                log.warning("%s: %s", subject, message, exc_info=not expected)
            return Trouble(message)
        if self._last_trouble.pop(subject, None):
            log.info("%s: works again", subject)
        return result

    def _jobs_dir_of(self, backend: str) -> str:
        return (
            f"jobs_dir on {name}" if (name := self._places.of_backend(backend).name) else "jobs_dir"
        )

    async def _inspect(self, effect: messages.Inspect) -> list[Markers | Trouble]:
        place, uid, asked = self._places.of_backend(effect.backend), effect.uid, effect.inspections
        work = place.work(uid, asked[0].job, markers.inspect, place.layout(uid), list(asked))
        return await _one_each(asked, work)

    async def _observe(self, effect: messages.Observe) -> messages.Observed:
        """The nodes are asked about after the jobs, so their states are no older than any end."""
        name, driver = effect.backend, self._drivers[effect.backend]
        listing = await self._try(f"backend {name}", driver.observe(effect.attempts))
        survey = None
        if gone := effect.to_survey(listing):
            survey = await self._try(f"{name}'s nodes", driver.node_health(gone))
        return messages.Observed(effect, listing, driver.capabilities, survey)

    async def _copy(self, effect: messages.Copy) -> list[Transferred]:
        ids = [errand.job for errand in effect.errands]
        content = await self._store.read(reads.content(ids))
        baselines = await self._store.read(reads.baselines(ids))
        here = self._places.own.layout(effect.uid)
        asked = [transfers.transfer(e, content, baselines.get(e.job), here) for e in effect.errands]
        place = self._places.of_backend(effect.backend)
        if effect.collects:
            return await _one_each(
                asked, place.collect(effect.uid, asked), CollectAnswer, sliced=True
            )
        return await _one_each(asked, place.stage(effect.uid, asked), StageAnswer, sliced=True)

    async def _notify(self, effect: messages.Notify) -> str | None:
        uid, asked, ends = await self._store.read(reads.notification(effect.name))
        argv, summary = transfers.notify_command(asked), transfers.summary(ends)
        done = await self._places.own.agents.call(
            uid, 2 * _NOTIFY_DEADLINE, commands.run, argv, asked.env, _NOTIFY_DEADLINE, summary
        )
        if isinstance(done, commands.Completed):
            return done.complaint if done.status else None
        if not done.started:
            raise AgentError(done.message)
        return done.message

    async def _prepare(self, effect: messages.Prepare) -> list[Ready | Trouble]:
        parcel, place = effect.parcel, self._places.of_backend(effect.backend)
        content = await self._store.read(reads.content([job for job, _ in parcel.jobs]))
        described = [(job, content.jobs[job].description) for job, _ in parcel.jobs]
        work = place.work(
            parcel.uid,
            parcel.jobs[0][0],
            prepare.prepare,
            place.layout(parcel.uid),
            parcel.token,
            [
                prepare.Preparation(
                    job,
                    bool(each.inputs),
                    each.script,
                    content.jobs[job].attrs,
                    each.sbatch is not None,
                )
                for job, each in described
            ],
            {each.script: content.blobs[each.script] for _, each in described if each.script},
        )
        answers = await _one_each(parcel.jobs, work)
        recipes = [content.jobs[job] for job, _ in parcel.jobs]
        if (slots := launches.slots(self._drivers[effect.backend], recipes)) is None:
            return answers
        pairs = zip(answers, slots, strict=True)
        return [Ready(a.identity, slot) if isinstance(a, Ready) else a for a, slot in pairs]

    async def _submit(self, effect: messages.Submit) -> list[SubmitAnswer]:
        ids = [job for parcel in effect.parcels for job, _ in parcel.jobs]
        content = await self._store.read(reads.content_with_restarts(ids))
        place = self._places.of_backend(effect.backend)
        await place.accounts.ready()
        login = place.accounts.base_environment
        submissions = [
            launches.submission(p, place.layout(p.uid), content, login(p.uid))
            for p in effect.parcels
        ]
        return await _one_each(submissions, self._drivers[effect.backend].submit(submissions))

    async def _control(self, effect: messages.Control) -> dict[int, ErrorView] | None:
        try:
            await self._drivers[effect.backend].control(effect.action, effect.attempts)
        except DriverError as error:
            # Nobody waits to hear why a cancel failed, so that goes to the log.
            if isinstance(error, NoAnswer) or effect.action.verb is Verb.CANCEL:
                raise
            if isinstance(error, PartlyRefused):
                return {job: ErrorView(Code.REFUSED, why) for job, why in error.by_job.items()}
            return {each.job: ErrorView(error.code, str(error)) for each in effect.attempts}
        return None

    def _watch(self, effect: messages.Watch) -> None:
        self._folders[effect.backend] = effect.folders
        by_owner = defaultdict[int, set[str]](set)
        for uid, shard in frozenset().union(*self._folders.values()):
            layout = self._places.own.layout(uid)
            by_owner[uid].add(layout.attrs_folder if shard is None else layout.shard(shard))
        self._watchers.watch(by_owner)

    async def _run_wrappers(self, effect: messages.RunWrappers) -> WrapperOutput:
        place = self._places.of_backend(effect.backend)
        job, layout = effect.attempt.job, place.layout(effect.attempt.uid)
        description = (await self._store.read(reads.content([job]))).jobs[job].description
        cwd, folder = description.cwd or layout.workdir(job), description.application or ""
        asked = applications.WrapperCall(effect.purpose, job, effect.attempt.token, folder, cwd)
        timeout = float(self._drivers[effect.backend].settings.command_timeout)
        deadline = 2 * timeout + FILE_DEADLINE
        return await place.agents.call(
            layout.uid, deadline, applications.run_wrappers, layout, asked, timeout
        )

    async def _discard(self, effect: messages.Discard) -> None:
        place = self._places.named(effect.place)
        uid, layout, call = effect.uid, place.layout(effect.uid), place.work
        job = next(iter(effect.jobs), 0)
        if effect.tokens:
            await call(uid, job, removal.discard_submissions, layout, list(effect.tokens))
        if effect.jobs:
            await call(uid, job, removal.discard_attrs, layout, list(effect.jobs))

    async def _cancel_strays(self, effect: messages.CancelStrays) -> None:
        """Late copies of attempts that were voided. A token that the store lacks is left alone."""
        owners = await self._store.read(reads.token_owners({s.token for s in effect.strays}))
        copies = [
            Tracked(0, stray.token, stray.slot, owners[stray.token], native_id=stray.native_id)
            for stray in effect.strays
            if stray.token in owners
        ]
        if copies:
            log.info("cancelling %d stray copies on %s", len(copies), effect.backend)
            await self._drivers[effect.backend].control(Action(Verb.CANCEL), copies)
        if unknown := [stray.native_id for stray in effect.strays if stray.token not in owners]:
            raise DriverError(f"{unknown[0]} bears this daemon's name, but is not in its store")

    async def _may_remove(self, jobs: Sequence[int]) -> tuple[list[RemovalFacts], dict[int, str]]:
        """Those that may go, and why the others may not."""
        facts = await self._store.read(reads.removal_facts(jobs))
        refused = {each.job: why for each in facts if (why := workdirs.why_it_must_stay(each))}
        doomed = [
            each.job for each in facts if each.job not in refused and each.identity is not None
        ]
        refused |= await self._advisers.objections_to_cleanup(doomed)
        return [each for each in facts if each.job not in refused], refused

    async def _remove(self, effect: messages.Remove) -> dict[int, Trouble | None]:
        checked = await self._try("clean-up", self._may_remove(effect.jobs))
        if isinstance(checked, Trouble):
            return dict.fromkeys(effect.jobs, checked)
        (allowed, refused), place = checked, self._places.named(effect.place)
        results: dict[int, Trouble | None] = {job: Trouble(why) for job, why in refused.items()}
        by_owner = defaultdict[int, list[removal.Removal]](list)
        for facts in allowed:
            attempts = tuple(facts.attempts)
            order = removal.Removal(facts.job, facts.identity, facts.purge, attempts, facts.untidy)
            by_owner[facts.uid].append(order)
        for uid, removals in by_owner.items():
            work = place.work(uid, removals[0].job, removal.remove, place.layout(uid), removals)
            answer = await self._try("clean-up", _one_each(removals, work))
            for position, each in enumerate(removals):
                results[each.job] = answer if isinstance(answer, Trouble) else answer[position]
        return results
