"""Carrying out effects. Each is safe to repeat, and whatever goes wrong is "could not tell"."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from jobd.drivers.contract import Action, Driver, DriverError, SubmitAnswer, Tracked, Unknown, Verb
from jobd.host import commands
from jobd.host.agents import FILE_DEADLINE, AgentError, Agents
from jobd.jobdirs import frame, logs, markers, prepare, removal, stamp
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Trouble
from jobd.jobdirs.watch import Watcher
from jobd.state import reads
from jobd.state.store import Store, StoreError
from jobd.supervisor import launches, messages
from jobd.supervisor.messages import Effect, News

T = TypeVar("T")
log = logging.getLogger(__name__)

AGENT_MODULES = tuple(
    module.__name__ for module in (commands, frame, logs, markers, prepare, removal, stamp)
)


class Effects:
    def __init__(
        self,
        store: Store,
        agents: Agents,
        drivers: Mapping[str, Driver],
        layout: Callable[[int], Layout],
        watcher: Watcher,
    ) -> None:
        self._store = store
        self._agents = agents
        self._drivers = drivers
        self._layout = layout
        self._watcher = watcher
        self._shards: dict[str, set[str]] = {}
        self._last_trouble: dict[str, str] = {}

    async def perform(self, effect: Effect) -> News | None:
        match effect:
            case messages.Prepare():
                return messages.Prepared(effect, await self._try("jobs_dir", self._prepare(effect)))
            case messages.Submit(backend, parcels):
                answer = await self._try(f"submitting to {backend}", self._submit(effect))
                if isinstance(answer, Trouble):
                    answer = [Unknown(answer.message)] * len(parcels)
                return messages.Submitted(effect, answer)
            case messages.Observe(backend, attempts):
                listing = self._drivers[backend].observe(attempts)
                return messages.Observed(effect, await self._try(f"backend {backend}", listing))
            case messages.Inspect(_, uid, inspections):
                looking = self._agents.call(
                    uid, FILE_DEADLINE, markers.inspect, self._layout(uid), list(inspections)
                )
                return messages.Inspected(effect, await self._try("jobs_dir", looking))
            case messages.Control(backend, action, attempts):
                asking = self._drivers[backend].control(action, attempts)
                return messages.Controlled(
                    effect, await self._try(f"controlling {backend}", asking)
                )
            case messages.Account(backend, attempts):
                usage = self._drivers[backend].usage(attempts)
                return messages.Accounted(effect, await self._try(f"{backend}'s usage", usage))
            case messages.CancelStrays(backend):
                await self._try(f"controlling {backend}", self._cancel_strays(effect))
            case messages.Watch(backend, shards):
                self._shards[backend] = {self._layout(uid).shard(job) for uid, job in shards}
                self._watcher.watch(frozenset().union(*self._shards.values()))
            case messages.Discard(uid, tokens):
                discarding = self._agents.call(
                    uid, FILE_DEADLINE, removal.discard_submissions, self._layout(uid), list(tokens)
                )
                return messages.Discarded(effect, await self._try("clean-up", discarding))
            case messages.Remove():
                return messages.Removed(await self._remove(effect))
            case messages.FindExpired(cutoffs, limit):
                found = await self._try("clean-up", self._store.read(reads.expired(cutoffs, limit)))
                return messages.Expired([] if isinstance(found, Trouble) else found)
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

    async def _prepare(self, effect: messages.Prepare) -> list[prepare.Ready | Trouble]:
        parcel = effect.parcel
        content = await self._store.read(reads.content([job for job, _ in parcel.jobs]))
        described = [(job, content.jobs[job][1]) for job, _ in parcel.jobs]
        return await self._agents.call(
            parcel.uid,
            FILE_DEADLINE,
            prepare.prepare,
            self._layout(parcel.uid),
            parcel.token,
            [prepare.Preparation(job, each.inputs, each.script) for job, each in described],
            {each.script: content.blobs[each.script] for _, each in described if each.script},
        )

    async def _submit(self, effect: messages.Submit) -> list[SubmitAnswer]:
        ids = [job for parcel in effect.parcels for job, _ in parcel.jobs]
        content = await self._store.read(reads.content(ids))
        submissions = [launches.submission(p, self._layout(p.uid), content) for p in effect.parcels]
        answers = list(await self._drivers[effect.backend].submit(submissions))
        if len(answers) != len(submissions):
            raise DriverError(f"the driver gave {len(answers)} answers to {len(submissions)}")
        return answers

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

    async def _remove(self, effect: messages.Remove) -> dict[int, Trouble | None]:
        checked = await self._try("clean-up", self._store.read(reads.removable(effect.jobs)))
        if isinstance(checked, Trouble):
            return dict.fromkeys(effect.jobs, checked)
        allowed, refused = checked
        results: dict[int, Trouble | None] = {job: Trouble(why) for job, why in refused.items()}
        by_owner = defaultdict[int, list[removal.Removal]](list)
        for job, uid, identity, purge, attempts in allowed:
            by_owner[uid].append(removal.Removal(job, identity, purge, tuple(attempts)))
        for uid, removals in by_owner.items():
            work = self._agents.call(
                uid, FILE_DEADLINE, removal.remove, self._layout(uid), removals
            )
            answer = await self._try("clean-up", work)
            for position, each in enumerate(removals):
                results[each.job] = answer if isinstance(answer, Trouble) else answer[position]
        return results
