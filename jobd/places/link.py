"""The daemon's end of a link: a pool of far agents, whose calls all share one channel."""

import itertools
import math
from contextlib import suppress

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from jobd.host.agents import AgentError, Agents, Conversation
from jobd.places.channel import Channel
from jobd.places.far_hub import CHUNK, HEADER, PING_SECONDS, Kind

_SILENT_PINGS = 5


class _FarAgent(Conversation):
    def __init__(self, link: "Link", number: int) -> None:
        self.inbox, replies = anyio.create_memory_object_stream[bytes](16)
        super().__init__(BufferedByteReceiveStream(replies))
        self._link, self._number = link, number
        self._ended = anyio.Event()
        link.post(Kind.START, number)

    @property
    def is_alive(self) -> bool:
        return not self._ended.is_set()

    async def send(self, message: bytes) -> None:
        self._link.post(Kind.DATA, self._number, message)

    async def kill(self) -> None:
        self._link.post(Kind.END, self._number)
        with anyio.CancelScope(shield=True):
            await self._replies.aclose()
            with anyio.move_on_after(1):
                await self._ended.wait()

    def end(self) -> None:
        self._ended.set()
        self.inbox.close()


class Link(Agents):
    """It lasts as long as its channel. A call that is under way then raises AgentError."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.host = channel.host
        self.why_lost: str | None = None
        self._channel = channel
        self._agents: dict[int, _FarAgent] = {}
        self._numbers = itertools.count(1)
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        self._scope = anyio.CancelScope()

    def post(self, kind: Kind, number: int, data: bytes = b"") -> None:
        """It does not wait, so no caller can be cancelled in the middle of a message."""
        if self.why_lost is None:
            self._outbox.send_nowait(HEADER.pack(kind, number, len(data)) + data)

    def lose(self, why: str) -> None:
        self.why_lost = self.why_lost or why
        for agent in self._agents.values():
            agent.end()
        self._scope.cancel()

    async def carry(self) -> None:
        """Returns once the link is lost."""
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    for work in (self._write, self._read, self._listen_for_silence, self.run):
                        tasks.start_soon(work)
                    try:
                        await anyio.sleep_forever()
                    finally:  # Before the pool closes, which would wait for word of each agent.
                        self.lose(f"the link to {self.host} was closed")
        finally:
            self._outbox.close()
            self._unsent.close()
            await self._channel.aclose()

    async def _start(self, uid: int, modules: tuple[str, ...]) -> Conversation:
        if self.why_lost is not None:
            raise AgentError(self.why_lost)
        number = next(self._numbers)
        self._agents[number] = _FarAgent(self, number)
        return self._agents[number]

    async def _write(self) -> None:
        try:
            async for message in self._unsent:
                await self._channel.send(message)
        except AgentError as error:
            self.lose(str(error))

    async def _read(self) -> None:
        channel = self._channel
        try:
            while True:
                kind, number, size = HEADER.unpack(await channel.receive_exactly(HEADER.size))
                if size > CHUNK or kind > Kind.END:
                    raise AgentError(f"{channel.host} sent what jobd cannot read")
                data = await channel.receive_exactly(size)
                if kind == Kind.END and number in self._agents:
                    self._agents.pop(number).end()
                elif data and number in self._agents:
                    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                        await self._agents[number].inbox.send(data)
        except AgentError as error:
            self.lose(str(error))

    async def _listen_for_silence(self) -> None:
        """It counts pings and not seconds, so a pause of this process is not taken for silence."""
        unanswered = 0
        while unanswered < _SILENT_PINGS:
            self.post(Kind.PING, 0)
            pinged_at = anyio.current_time()
            await anyio.sleep(PING_SECONDS)
            unanswered = 0 if self._channel.heard_at >= pinged_at else unanswered + 1
        self.lose(f"{self.host} has stopped answering")
