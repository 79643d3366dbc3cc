"""Both ends of the channel for files. The near end is an agent, which runs its own `ssh`.

Only that agent knows how far each parcel has got, so jobs that share one all carry on the same
transfer. With a new channel it knows nothing, and compares what has arrived before it sends more.
"""

import fcntl
import os
import selectors
import subprocess
import time
from contextlib import suppress
from typing import BinaryIO, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobd.host.agent import HEADER, frame, progress, received, send
from jobd.host.commands import die_with_parent
from jobd.jobdirs.files import umask
from jobd.places import parcels
from jobd.places.parcels import Failed, Outcome, Parcel, Position
from jobd.places.receiving import Garbled, Receiver, read_exactly
from jobd.places.words import last_words

_PIPE = 1 << 20
_BUFFER = 1 << 16
_MAX_REPLY = 1 << 26
_LOOK = 0.25


class Opening(Struct, frozen=True):
    """How to reach `serve` over the link that is up."""

    argv: list[str]
    env: dict[str, str]
    first: bytes  # Is written to it.
    greeting: bytes  # All that it prints up to the end of this is noise.
    patience: float  # For so many seconds, start-up files may keep it from greeting.


class _Order(Struct, frozen=True):
    verb: str
    parcels: list[Parcel]


class _Answer(Struct, frozen=True):
    outcomes: list[Outcome]


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """The far end."""
    beaten_at = 0.0

    def beat() -> None:
        nonlocal beaten_at
        if time.monotonic() - beaten_at > 1:
            beaten_at = time.monotonic()
            progress()
            send(replies, HEADER.pack(0))

    _widen(requests, replies)
    receiver = Receiver(beat)
    with suppress(EOFError, BrokenPipeError):
        for order in received(requests, _Order):
            beaten_at = time.monotonic()
            if order.verb == "claim":
                outcomes = [receiver.claim(each.folder) for each in order.parcels]
                send(replies, frame(_Answer(outcomes)))
            elif order.verb == "receive":
                send(replies, frame(_Answer(receiver.receive(requests, order.parcels))))
            else:
                parcels.send(replies, order.parcels)


def _widen(*pipes: BinaryIO) -> None:
    """With the usual 64 KB, the processes at a pipe's two ends spend their time taking turns."""
    for pipe in pipes:
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE)


class _Ferry:
    current: "_Ferry | None" = None

    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self.process = subprocess.Popen(
            opening.argv, _BUFFER, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE, env=opening.env, preexec_fn=die_with_parent,
        )  # fmt: skip
        self._out, self._in = (
            cast(BinaryIO, self.process.stdin),
            cast(BinaryIO, self.process.stdout),
        )
        self._receiver = Receiver(progress)
        self._positions: dict[bytes, Position] = {}
        self._is_greeted = False
        _widen(self._out, self._in)

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass

    def carry(self, wanted: list[Parcel], outward: bool) -> dict[bytes, Outcome]:
        if not self._is_greeted:
            self._greet()
        found: dict[bytes, Outcome] = {}
        if new := [each for each in wanted if each.folder not in self._positions]:
            claimed = self._claim_there(new) if outward else [*map(self._claim_here, new)]
            self._note(new, claimed, found)
        due = [replace(p, at=at) for p in wanted if (at := self._positions.get(p.folder))]
        due.sort(key=lambda each: each.at.entry is not None)  # Most new ones are over at once.
        for each in due:
            found.pop(each.folder, None)
        if due:
            self._note(due, self._push(due) if outward else self._pull(due), found)
        return found

    def _note(self, of: list[Parcel], outcomes: list[Outcome], found: dict[bytes, Outcome]) -> None:
        for parcel, outcome in zip(of, outcomes, strict=False):
            found[parcel.folder] = outcome
            self._positions.pop(parcel.folder, None)
            if isinstance(outcome, Position):
                self._positions[parcel.folder] = outcome

    def _greet(self) -> None:
        with suppress(BrokenPipeError):  # What it has printed says why.
            self._out.write(self.opening.first)
            self._out.flush()
        until, errors = (
            time.monotonic() + self.opening.patience,
            cast(BinaryIO, self.process.stderr),
        )
        heard = {self._in.fileno(): b"", errors.fileno(): b""}
        with errors, selectors.PollSelector() as pipes:
            for pipe in heard:
                pipes.register(pipe, selectors.EVENT_READ)
            while self.opening.greeting not in heard[self._in.fileno()]:
                if not pipes.get_map() or time.monotonic() > until:
                    why = "start-up files took too long" if pipes.get_map() else "it was closed"
                    words = last_words(heard[errors.fileno()])
                    raise ConnectionError(f"{why}: {words}" if words else why)
                progress()
                for key, _ in pipes.select(_LOOK):
                    if not (data := os.read(key.fd, _BUFFER)):
                        pipes.unregister(key.fd)
                    heard[key.fd] = heard[key.fd][-_BUFFER:] + data
        self._is_greeted = True

    def _claim_here(self, parcel: Parcel) -> Outcome:
        with umask(parcel.umask):
            try:
                os.makedirs(parcel.folder, exist_ok=True)
            except OSError as error:
                return Failed(error.errno or 0, str(error.strerror))
            return self._receiver.claim(parcel.folder)

    def _claim_there(self, new: list[Parcel]) -> list[Outcome]:
        self._out.write(frame(_Order("claim", new)))
        return self._answer()

    def _push(self, due: list[Parcel]) -> list[Outcome]:
        self._out.write(frame(_Order("receive", due)))
        parcels.send(self._out, due)
        return self._answer()

    def _pull(self, due: list[Parcel]) -> list[Outcome]:
        self._out.write(frame(_Order("send", due)))
        self._out.flush()
        return self._receiver.receive(self._in, due)

    def _answer(self) -> list[Outcome]:
        self._out.flush()
        while not (size := HEADER.unpack(read_exactly(self._in, HEADER.size))[0]):
            progress()
        if size > _MAX_REPLY:
            raise Garbled("its answer is too large")
        return msgspec.msgpack.decode(read_exactly(self._in, size), type=_Answer).outcomes


def carry(opening: Opening, wanted: list[Parcel], outward: bool) -> dict[bytes, Outcome]:
    """Works for a slice of time. It answers by folder, for those that it has got to."""
    ferry = _Ferry.current
    if ferry is not None and (ferry.opening != opening or ferry.process.poll() is not None):
        ferry.close()
        ferry = None
    _Ferry.current = None  # One that fails is in the middle of a sentence.
    ferry = ferry or _Ferry(opening)
    try:
        outcomes = ferry.carry(wanted, outward)
    except Exception as error:
        ferry.close()
        why = "it was closed" if isinstance(error, EOFError | BrokenPipeError) else error
        raise ConnectionError(f"the channel for files has failed: {why}") from None
    _Ferry.current = ferry
    return outcomes
