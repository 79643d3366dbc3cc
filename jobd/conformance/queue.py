"""The simulated queue: entries in a file, under a lock. Changing one starts and signals nothing.

The node, in the test's own process, sees the change and acts on it a moment later.
"""

import fcntl
import json
import os
import pwd
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from types import SimpleNamespace
from typing import Any

NODE = "node1"  # The only one, unless a case sets up others.


class Stage(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    SUSPENDED = "suspended"
    LEAVING = "leaving"  # Told to end, and still alive.
    STRANGE = "strange"  # Alive, in a state that the driver has never heard of.
    ENDED = "ended"


class Fault(StrEnum):
    """What becomes of a command. The last three are carried out, and only the answer is spoilt."""

    DOWN = "down"  # It fails in the system's own words.
    FROZEN = "frozen"  # It hangs.
    FULL = "full"  # It is answered by `StandIn.full`.
    GARBLED = "garbled"  # It is answered by `StandIn.garbled`.
    LATE = "late"  # It hangs afterwards.
    SILENT = "silent"  # It prints nothing, and fails.
    TRUNCATED = "truncated"  # It prints the first half, and fails.


class Entry(SimpleNamespace):
    """A job, or one slot of an array. Importing `dataclasses` would slow every command."""

    id: int  # The slots of an array share it.
    slot: int | None  # As the system numbers them. None outside an array.
    name: str
    comment: str
    extra: dict[str, Any]  # The stand-in's own, as JSON.
    uid: int
    owner: str
    script: str | None  # None for a bystander, which is listed and never runs.
    arguments: list[str]
    env: dict[str, str]
    cwd: str
    stage: Stage
    submitted_at: float
    requests: list[str]  # Everything that commands have asked of it, such as "cancel" or "USR1".
    signals: list[str]  # Those that the node has yet to send.
    node: str | None = None  # Set from its start on. The script runs there.
    later_nodes: Sequence[str] = ()
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None  # An entry that never ran has neither this nor a signal.
    signal: int | None = None
    cancelled: bool = False
    requeues: int = 0
    evicted: bool = False  # It goes back in the queue once it has left the node.

    @property
    def ended(self) -> bool:
        return self.stage is Stage.ENDED

    @property
    def nodes(self) -> list[str]:
        return [self.node, *self.later_nodes] if self.node else []

    @property
    def on_node(self) -> bool:
        return self.node is not None and not self.ended


class Queue:
    def __init__(self, text: str = "{}") -> None:
        state = json.loads(text)
        self.folder: str = state.get("folder", "")  # For the stand-in's own files.
        self.entries = [
            Entry(**fields | {"stage": Stage(fields["stage"])})
            for fields in state.get("entries", ())
        ]
        self.last_id: int = state.get("last_id", 100)
        self.extra: dict[str, Any] = state.get("extra", {})  # The stand-in's own, as JSON.
        # The suite's switches.
        self.nodes: dict[str, bool] = state.get("nodes", {NODE: True})  # Whether each answers.
        self.placement: list[str] = state.get("placement", [NODE])  # The nodes that a job gets.
        self.faults = {name: Fault(fault) for name, fault in state.get("faults", {}).items()}
        self.paused: bool = state.get("paused", False)  # Nothing starts.
        self.deaf: bool = state.get("deaf", False)  # No signal is delivered.

    def dump(self) -> str:
        return json.dumps(self, default=vars)

    @property
    def live(self) -> list[Entry]:
        """What a system that forgets finished jobs at once would list."""
        return [entry for entry in self.entries if not entry.ended]

    def find(self, job: int, slot: int | None = None) -> list[Entry]:
        """That slot, or else every entry with the id. Ended ones are included."""
        return [each for each in self.entries if each.id == job and slot in (None, each.slot)]

    def submit(
        self,
        script: str,
        *,
        name: str = "",
        comment: str = "",
        slots: Iterable[int] | None = None,
        held: bool = False,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
        extra: Mapping[str, Any] | None = None,
    ) -> int:
        """Queues the text of a script for the calling user, and returns the new id."""
        self.last_id += 1
        uid = os.geteuid()
        self.entries += [
            Entry(
                id=self.last_id, slot=slot, name=name, comment=comment, extra=dict(extra or {}),
                uid=uid, owner=pwd.getpwuid(uid).pw_name, script=script, arguments=list(arguments),
                env=dict(env or {}), cwd=cwd, stage=Stage.HELD if held else Stage.QUEUED,
                submitted_at=time.time(), requests=[], signals=[],
            )
            for slot in ([None] if slots is None else slots)
        ]  # fmt: skip
        return self.last_id

    # Each of these does nothing to an entry in the wrong stage. Complaining is up to the stand-in.

    def cancel(self, entry: Entry) -> None:
        entry.requests.append("cancel")
        if entry.on_node:
            entry.stage, entry.cancelled = Stage.LEAVING, True
        elif not entry.ended:
            entry.stage, entry.cancelled, entry.ended_at = Stage.ENDED, True, time.time()

    def hold(self, entry: Entry) -> None:
        self._move(entry, "hold", Stage.QUEUED, Stage.HELD)

    def release(self, entry: Entry) -> None:
        self._move(entry, "release", Stage.HELD, Stage.QUEUED)

    def suspend(self, entry: Entry) -> None:
        if self._move(entry, "suspend", Stage.RUNNING, Stage.SUSPENDED):
            entry.signals.append("STOP")

    def resume(self, entry: Entry) -> None:
        if self._move(entry, "resume", Stage.SUSPENDED, Stage.RUNNING):
            entry.signals.append("CONT")

    def signal(self, entry: Entry, name: str) -> None:
        """`name` is such as "USR1"."""
        entry.requests.append(name)
        if entry.on_node:
            entry.signals.append(name)

    def _move(self, entry: Entry, request: str, before: Stage, after: Stage) -> bool:
        entry.requests.append(request)
        if fits := entry.stage is before:
            entry.stage = after
        return fits


@contextmanager
def opened(folder: str) -> Iterator[Queue]:
    """The queue in that folder, locked. Changes are saved unless the block raises."""
    path = f"{folder}/queue.json"
    with open(f"{folder}/lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with open(path) as file:
            before = file.read()
        queue = Queue(before)
        yield queue
        if (after := queue.dump()) != before:
            # By rename, since a command can be killed at any moment.
            with open(f"{path}.new", "w") as file:
                file.write(after)
            os.replace(f"{path}.new", path)
