"""A place behind SSH, and keeping a link to it up."""

import json
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import ParamSpec, TypeVar

import anyio
import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import replace

from jobd.host.agent import FENCED
from jobd.host.agents import AgentError
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Transfer, Transferred
from jobd.places import far_hub, shipping
from jobd.places.channel import Channel, command
from jobd.places.facts import FarAccounts, Notes
from jobd.places.ferry import Opening
from jobd.places.link import Link
from jobd.places.place import Here, Place
from jobd.places.porter import Porter
from jobd.places.settings import RemoteSettings
from jobd.places.ssh import START_SECONDS, Login, LoginRefused, Logins, NoSession
from jobd.places.words import last_words

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_FIRST_WAIT = 15.0  # For how long calls wait for the first link.
_LONGEST_PAUSE = 30.0
_PAUSES_AFTER_REFUSALS = (0, 60, 600, 3600)
_MOST_WITHOUT_SESSION = 6  # By then a hub that can end by itself has done so.


class Remote(Place):
    """Making one does no I/O, but for reading what an earlier daemon noted in `state_dir`."""

    name: str
    accounts: FarAccounts

    def __init__(
        self, name: str, settings: RemoteSettings, instance: str, state_dir: str, here: Here
    ) -> None:
        self.name, self.settings, self.agents = name, settings, self
        self.logins = Logins(name, state_dir)
        self._why_down: str | None = f"still connecting to {settings.hosts[0]}"
        self._link: Link | None = None
        self.needs_both_sessions = True  # The second is for files.
        self._notes = Notes.read(state_dir, instance)
        self.accounts = FarAccounts(self._notes, self.ready, lambda: self.why_down)
        self._here = here
        self._first_wait_ends = time.monotonic() + _FIRST_WAIT
        self._tried, self._lost, self._woken = anyio.Event(), anyio.Event(), anyio.Event()
        self._next_try = anyio.Event()  # Set once a try that has yet to begin is over.
        self._without_session = 0
        self._opening: Callable[[str, str], Opening]

    @property
    def link(self) -> Link | None:
        """A lost one is gone at once, though its session takes a moment to close."""
        return self._link if self.why_down is None else None

    @property
    def why_down(self) -> str | None:
        return self._link.why_lost if self._link else self._why_down

    @cached_property
    def _porter(self) -> Porter:
        return Porter(self, self._here)  # It needs a loop, which reading a configuration has not.

    def layout(self, uid: int) -> Layout:
        """Until the first contact its root may begin with `~`."""
        return Layout(self._notes.facts.expand(self.settings.jobs_dir), self._notes.instance, uid)

    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        return await self._porter.stage(uid, transfers)

    async def collect(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        return await self._porter.collect(uid, transfers)

    async def ready(self) -> None:
        """Raises unless the link is up."""
        await self._live_link()

    async def call(
        self, uid: int, deadline: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        assumed = self._notes.facts
        link = await self._live_link()
        if (assumed.user, assumed.home) != (self._notes.facts.user, self._notes.facts.home):
            raise AgentError(f"{link.host} has only just been reached")  # The arguments are stale.
        try:
            return await link.call(os.geteuid(), deadline, function, *args, **kwargs)
        except AgentError as error:
            if str(error) == FENCED:
                link.lose(f"{FENCED} on {link.host}")  # The next link will find out why.
            raise type(error)(link.why_lost or last_words(str(error).encode())) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise AgentError(f"{link.host} sent what jobd cannot read: {error}") from None

    async def channel(self, module: str, function: str) -> Opening:
        """How to start a far function on the second session. It is the same until `lost`."""
        await self.ready()
        return self._opening(module, function)

    async def lost(self) -> None:
        """Returns when the link that is up, or else the next one, is lost."""
        await self._lost.wait()

    async def try_now(self) -> None:
        """For when someone has logged in. It waits a while for the outcome."""
        if self.link is None:
            self._woken.set()
            with anyio.move_on_after(_FIRST_WAIT):
                await self._next_try.wait()

    async def run(self, on_link: Callable[[], None]) -> None:
        await run_sync(shipping.own_bundles)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._porter.run)
            pause = 0.5
            while True:
                this_try, self._next_try = self._next_try, anyio.Event()
                self._woken = anyio.Event()
                try:
                    link = await self._connect(takes_over=True)
                except AgentError as error:
                    self._go_down(str(error))
                    this_try.set()
                    pause = min(2 * pause, _LONGEST_PAUSE)
                else:
                    log.info("backend %s: connected to %s", self.name, link.host)
                    on_link()
                    this_try.set()
                    self._next_try.set()
                    self._next_try = anyio.Event()
                    await self._carry(link)
                    pause = 0.5
                with anyio.move_on_after(pause):
                    await self._woken.wait()

    @asynccontextmanager
    async def visit(self) -> AsyncIterator[None]:
        """A link for looking round, which stamps nothing and leaves a daemon's own link alone."""
        link = await self._connect(takes_over=False)
        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(link.carry)
            try:
                yield
            except AgentError as error:
                failure = error  # In here it would be wrapped in a group.
            tasks.cancel_scope.cancel()
        if failure:
            raise failure

    async def _live_link(self) -> Link:
        if not self._tried.is_set():
            with anyio.move_on_after(self._first_wait_ends - time.monotonic()):
                await self._tried.wait()
        if self.link is None:
            raise AgentError(self.why_down)
        return self.link

    async def _carry(self, link: Link) -> None:
        await link.carry()
        self._go_down(str(link.why_lost))
        self._lost.set()
        self._lost = anyio.Event()

    def _go_down(self, why: str) -> None:
        if why != self._why_down:
            log.warning("backend %s: %s", self.name, why)
        self._link, self._why_down = None, why
        self._tried.set()

    async def _connect(self, takes_over: bool) -> Link:
        """Tries each host, and first those that need no new login."""
        standing = {host: await self.logins.find(host) for host in self.settings.hosts}
        troubles = []
        for host in sorted(standing, key=lambda host: standing[host] is None):
            try:
                self._link = await self._connect_to(host, standing[host], takes_over)
            except AgentError as error:
                troubles.append(str(error))
            else:
                self._why_down, self._without_session = None, 0
                self._tried.set()
                return self._link
        raise AgentError("; ".join(dict.fromkeys(troubles)))

    async def _connect_to(self, host: str, via: Login | None, takes_over: bool) -> Link:
        if via is None:
            return await self._open(await self._log_in(host), takes_over)
        try:
            return await self._open(via, takes_over)
        except NoSession as crowded:
            self._without_session += 1
            if self.logins.owns(via) and self._without_session < _MOST_WITHOUT_SESSION:
                raise
            self._without_session = 0
            await self.logins.give_up(host)
            try:
                via = await self._log_in(host)
            except AgentError as error:
                raise AgentError(f"{crowded}, and {error}") from None
        return await self._open(via, takes_over)

    async def _log_in(self, host: str) -> Login:
        notes, hosts = self._notes, self.settings.hosts
        pause = _PAUSES_AFTER_REFUSALS[min(notes.refusals, len(_PAUSES_AFTER_REFUSALS) - 1)]
        if notes.refused_by in hosts and 0 <= time.time() - notes.refused_at < pause:
            raise LoginRefused(notes.refusal)
        try:
            return await self.logins.make(host)
        except LoginRefused as refusal:
            notes.refusals += 1
            notes.refused_at, notes.refused_by, notes.refusal = time.time(), host, str(refusal)
            await self._write_notes()
            raise

    async def _open(self, via: Login, takes_over: bool) -> Link:
        folder, notes = self.logins.folder, self._notes
        argv = command(via, folder, self.settings)
        channel = await Channel.start(argv, via.host)
        try:
            with anyio.move_on_after(START_SECONDS) as waiting:
                facts = await shipping.meet(channel)
                root = facts.expand(self.settings.jobs_dir)
                fence = f"{root}/.links/{self.name}/{secrets.token_hex(8)}" if takes_over else None
                bundles = await shipping.become(channel, facts, folder, far_hub.serve, fence)
                if self.needs_both_sessions and not self.logins.owns(via):
                    await self.logins.insist_on_room(via)
                await self._take_over(channel, root, fence)
            if waiting.cancelled_caught:
                raise AgentError(f"{via.host} did not get through its start-up files and `setup`")
            notes.facts = replace(facts, library=f"{facts.cache}/{bundles[0]}")
            notes.stamped, notes.refusals = root if takes_over else notes.stamped, 0
            await self._write_notes()
        except BaseException:
            await channel.aclose()
            raise
        self._opening = lambda module, function: Opening(
            argv,
            dict(os.environ),
            *shipping.opening(bundles, module, function, fence),
            START_SECONDS,
        )
        return Link(channel)

    async def _take_over(self, channel: Channel, root: str, fence: str | None) -> None:
        stamped = self._notes.stamped
        if fence and stamped is None:
            await self._write_notes()  # `jobd check` learns from them whose the new stamp is.
        order = fence and [root, self._notes.instance, stamped is None, fence]
        if trouble := await channel.ask(json.dumps(order).encode() + b"\n", str):
            moved = "" if stamped in (None, root) else f"; it was {stamped}"
            raise AgentError(f"on {channel.host}, {last_words(trouble.encode())}{moved}")

    async def _write_notes(self) -> None:
        try:
            await run_sync(self._notes.write, self.logins.folder)
        except OSError as error:
            raise AgentError(f"cannot write in {self.logins.folder}: {error.strerror}") from None
