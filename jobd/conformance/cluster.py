"""A stand-in, set up: its commands as executables, its node at work, and its switches."""

import inspect
import json
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

import jobd
from jobd.conformance.node import Node
from jobd.conformance.queue import Entry, Fault, Queue, opened
from jobd.conformance.standin import Call, StandIn

T = TypeVar("T")

_TICK = 0.02
_PATIENCE = 60.0


def until(condition: Callable[[], T | None], what: str) -> T:
    """Waits for a true value, and returns it. The time-out only bounds a failure."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(_TICK)
    return value


class Cluster:
    def __init__(self, stand_in: type[StandIn], folder: Path) -> None:
        self.stand_in = stand_in
        self.bin_dir = folder / "bin"
        self._folder = folder
        self.bin_dir.mkdir(parents=True)
        (folder / "own").mkdir()
        (folder / "queue.json").write_text(Queue(json.dumps({"folder": f"{folder}/own"})).dump())
        (folder / "calls").touch()
        (folder / "crashes").touch()
        for command in stand_in.commands():
            self._install(command)

    def _install(self, command: str) -> None:
        # -S spares the start-up of site-packages, so the import path has to be handed over.
        paths = [*filter(None, sys.path), str(Path(jobd.__file__).parents[1])]
        code = f"import sys; sys.path += {paths!r}; import jobd.conformance.command as c; c.main()"
        argv = [
            sys.executable, "-IS", "-Xutf8", "-c", code,
            str(self._folder), inspect.getfile(self.stand_in), self.stand_in.__name__, command,
        ]  # fmt: skip
        (self.bin_dir / command).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        (self.bin_dir / command).chmod(0o755)

    def queue(self) -> AbstractContextManager[Queue]:
        """The queue, to read or change. Commands and the node wait until the block ends."""
        return opened(str(self._folder))

    def entries(self) -> list[Entry]:
        with self.queue() as queue:
            return queue.entries

    def calls(self) -> list[Call]:
        """Every command so far."""
        lines = (self._folder / "calls").read_text().splitlines()
        return [Call(**json.loads(line)) for line in lines]

    def crashes(self) -> str:
        return (self._folder / "crashes").read_text()

    def set_nodes(self, answering: Mapping[str, bool]) -> None:
        """All the nodes, in the order of their listing. One that is down still runs its scripts."""
        with self.queue() as queue:
            queue.nodes = dict(answering)

    def place_jobs_on(self, *nodes: str) -> None:
        with self.queue() as queue:
            queue.placement = list(nodes)

    def failing(self, fault: Fault, *commands: str) -> AbstractContextManager[None]:
        """While the block runs, these commands suffer the fault. With none named, all do."""
        return self._switched("faults", dict.fromkeys(commands or self.stand_in.commands(), fault))

    def paused(self) -> AbstractContextManager[None]:
        """While the block runs, nothing starts."""
        return self._switched("paused", True)

    def deaf(self) -> AbstractContextManager[None]:
        """While the block runs, no signal reaches a job, so a cancelled one lives on."""
        return self._switched("deaf", True)

    @contextmanager
    def _switched(self, name: str, value: object) -> Iterator[None]:
        with self.queue() as queue:
            before = getattr(queue, name)
            setattr(queue, name, value)
        try:
            yield
        finally:
            with self.queue() as queue:
                setattr(queue, name, before)


@contextmanager
def open_cluster(stand_in: type[StandIn], folder: Path) -> Iterator[Cluster]:
    """Afterwards it ends every job, and raises if the stand-in itself went wrong."""
    cluster, node, closing = Cluster(stand_in, folder), Node(folder, stand_in), threading.Event()

    def work() -> None:
        try:
            while not closing.wait(_TICK):
                with cluster.queue() as queue:
                    node.step(queue)
        finally:
            node.close()

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            yield cluster
        finally:
            closing.set()
            working.result()
            if crashes := cluster.crashes():
                raise RuntimeError(f"the stand-in crashed in {crashes}")
