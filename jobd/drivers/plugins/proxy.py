"""The driver that stands for a plugin in the daemon."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import anyio
import msgspec

from jobd.config import BackendSettings
from jobd.config_file import read_table
from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import (
    Accepted,
    Action,
    DriverError,
    Gone,
    Lasting,
    Listing,
    Management,
    NoAnswer,
    NodeSurvey,
    PartlyRefused,
    Refused,
    Submission,
    SubmitAnswer,
    Tracked,
    Unsupported,
    Vetting,
)
from jobd.drivers.plugins import protocol
from jobd.drivers.plugins.faults import PluginFault
from jobd.drivers.plugins.finding import Source
from jobd.drivers.plugins.link import Link
from jobd.drivers.plugins.protocol import Kind, Raised, Setup
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

_CLIENTS_PATIENCE = 5.0
_DEFECT_MEMORY = 600.0  # Longer than the supervisor waits before it tries a call again.
_MOST_VETTINGS = 256
_LARGEST_NUMBER = 1 << 62  # The store's integers have 64 bits.


class Proxy(Driver):
    def __init__(self, source: Source, table: dict[str, object], context: Context) -> None:
        # The rest of the table is for the plugin's own `Settings`, which only its worker knows.
        common = {key: table[key] for key in BackendSettings.__struct_fields__ if key in table}
        super().__init__(read_table(common, BackendSettings, f"backends.{context.name}"), context)
        setup = Setup(
            source, table, context.name, context.instance, context.state_dir, context.layout(0)
        )
        self._source = source
        self._new_link = partial(Link, setup, self.settings, context)
        self._link: Link | None = None
        # Until the next listing: what `vet` has answered, and whether it has kept a client waiting.
        self._vettings: dict[tuple[Resources, str | None], Vetting] = {}
        self._slow = False
        self._defects: dict[str, tuple[float, str]] = {}  # By request, until that works again.

    async def run(self) -> None:
        self._link = self._new_link()
        try:
            await self._link.keep_up(background=True)
        finally:
            self._link = None

    def wind_down(self) -> None:
        if self._link:
            self._link.post("wind_down")

    def defect(self) -> str | None:
        since = anyio.current_time() - _DEFECT_MEMORY
        return next((words for at, words in self._defects.values() if at > since), None)

    async def check(self) -> str:
        return f"{await self._ask('check')}, from {self._source}"

    def admit(self, resources: Resources) -> str | None:
        """A plugin cannot be asked without waiting, so `vet` does that."""
        return None

    async def vet(self, resources: Resources, script: str | None) -> Vetting:
        if known := self._vettings.get((resources, script)):
            return known
        try:
            vetting: Vetting = await self._ask_for_a_client("vet", resources, script)
        except (PluginFault, ValueError) as error:
            if script is not None and isinstance(error, ValueError):
                raise
            if script is not None and self._may_have_directives(script):
                raise DriverError(f"the script's directives cannot be read now: {error}") from None
            return Vetting(provisional=True)
        if len(self._vettings) < _MOST_VETTINGS:
            self._vettings[resources, script] = vetting
        return vetting

    def _may_have_directives(self, script: str) -> bool:
        reads_scripts = self._link is None or self._link.traits.reads_scripts
        return reads_scripts and re.search(r"^\s*#(?!!)", script, re.MULTILINE) is not None

    async def sketch(self, submission: Submission) -> str | None:
        return cast(str | None, await self._ask_for_a_client("sketch", submission))

    async def submit(self, submissions: Sequence[Submission]) -> Sequence[SubmitAnswer]:
        try:
            with self._noting_defects("submit"):
                answers: Sequence[SubmitAnswer] = await self._ask("submit", submissions)
                for submission, answer in zip(submissions, answers, strict=True):
                    ids = answer.native_ids if isinstance(answer, Accepted) else ()
                    if len(ids) not in (0, len(submission.launches)):
                        raise self._fault("submit must give a native id for each launch, or none")
        except PluginFault as fault:
            # Unknown would use up the job's tries. This is as safe, although the submission may
            # have arrived: a refused attempt is voided before another is sent.
            return [Refused(str(fault), Lasting.FOR_NOW)] * len(submissions)
        return answers

    async def observe(self, attempts: Sequence[Tracked]) -> Listing:
        try:
            listing: Listing = await self._ask("observe", attempts)
        finally:
            self._vettings, self._slow = {}, False
        if listing.max_array < 1:
            raise self._fault("observe gave a max_array below 1")
        for seen in listing.observations.values():
            if isinstance(seen, Gone) and (outcome := seen.outcome):
                self._check_numbers("observe", [outcome.signal, outcome.usage.max_rss_bytes])
        return listing

    async def control(self, action: Action, attempts: Sequence[Tracked]) -> None:
        with self._noting_defects(action.verb):
            await self._ask("control", action, attempts)

    async def usage(self, attempts: Sequence[Tracked]) -> Mapping[int, Usage]:
        found: Mapping[int, Usage] = await self._ask("usage", attempts)
        self._check_numbers("usage", (each.max_rss_bytes for each in found.values()))
        return found

    async def details(self, attempt: Tracked) -> Mapping[str, str]:
        return cast(Mapping[str, str], await self._ask("details", attempt))

    async def details_of(self, attempts: Sequence[Tracked]) -> Mapping[int, Mapping[str, str]]:
        return cast(Mapping[int, Mapping[str, str]], await self._ask("details_of", attempts))

    async def nodes(self) -> Sequence[Node]:
        return cast(Sequence[Node], await self._ask("nodes"))

    async def node_health(self, attempts: Sequence[Tracked]) -> NodeSurvey:
        return cast(NodeSurvey, await self._ask("node_health", attempts))

    async def queues(self) -> Sequence[Queue]:
        return cast(Sequence[Queue], await self._ask("queues"))

    async def manage(self, request: Management) -> None:
        await self._ask("manage", request)

    @contextmanager
    def _noting_defects(self, request: str) -> Iterator[None]:
        """A plugin that cannot submit or cancel may still list, and so seem healthy."""
        loaded = self._link is not None and self._link.trouble is None
        try:
            yield
        except PluginFault as fault:
            if loaded:
                self._defects[request] = anyio.current_time(), str(fault)
            raise
        self._defects.pop(request, None)

    async def _ask_for_a_client(self, method: str, *arguments: object) -> Any:
        if not self._slow:
            with anyio.move_on_after(_CLIENTS_PATIENCE if self._link else None):
                return await self._ask(method, *arguments)
        self._slow = True
        raise self._fault("it is not answering")

    async def _ask(self, method: str, *arguments: object) -> Any:
        link = self._link or self._new_link()  # `jobd check` never calls `run`.
        reply = await (link.call if self._link else link.call_alone)(method, *arguments)
        self.capabilities = link.traits.capabilities
        if isinstance(reply, Raised):
            raise self._error(reply)
        try:
            return protocol.result_of(method, reply)
        except msgspec.DecodeError as error:
            raise self._fault(f"{protocol.doing(method)} gave a bad answer: {error}") from None

    def _error(self, raised: Raised) -> Exception:
        match raised.kind:
            case Kind.DRIVER_ERROR:
                return DriverError(raised.message)
            case Kind.NO_ANSWER:
                return NoAnswer(raised.message)
            case Kind.UNSUPPORTED:
                return Unsupported(raised.message)
            case Kind.PARTLY_REFUSED:
                return PartlyRefused(raised.by_job)
            case Kind.BAD_SCRIPT:
                return ValueError(raised.message)
            case Kind.FAULT:
                return self._fault(raised.message)

    def _check_numbers(self, method: str, numbers: Iterable[int | None]) -> None:
        if any(abs(number or 0) > _LARGEST_NUMBER for number in numbers):
            raise self._fault(f"{method} gave a number that is too large")

    def _fault(self, words: str) -> PluginFault:
        return PluginFault(f"{self._source}: {words}")
