"""A worker: it runs what the daemon gives it on one node, and leaves when it has had nothing to do.

It goes on while the daemon is away. Its file work is done in threads, so that a mount which hangs
does not keep it from seeing to its jobs. Standard library only.
"""

import asyncio
import json
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from jobd.drivers.local.pool import Pool, Sender
from jobd.drivers.local.protocol import WORKER_SIZE, WORKER_TOKEN, Key, News, Order
from jobd.drivers.workers import inquest, mail, node
from jobd.drivers.workers.asyncio_loop import AsyncioLoop
from jobd.drivers.workers.reports import Attributes, Reports
from jobd.jobdirs import caches, markerfiles
from jobd.wire.units import FOR_EVER

_TICK = 0.025
# The longest pauses between looks for orders, with a CPU to spare and with none.
_PAUSE_IF_FREE, _PAUSE_IF_FULL = 0.1, 0.5
_ATTRS_PAUSE = 0.5
_FAULT_PAUSE = 1.0
_FIRST_ANSWER = 4.0  # Seconds for the daemon to notice a new worker, besides what caches add.
_MOST_SPAWN_FAILURES = 3
_TRACKING = "_CONDOR_ANCESTOR_"  # By these HTCondor knows a process that has lost its parent.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Worker:
    def __init__(self, settings: dict[str, Any], scratch: str, loop: AsyncioLoop) -> None:
        self._scratch = scratch
        self._settings = settings
        self._loop = loop
        self._folder = os.environ["JOBD_DIR"]
        self._machine = node.machine(settings)
        self._pool = Pool(self._machine, loop, self._hear)
        # Jobs often empty their TMPDIR, so each has its own in here, away from the worker's code.
        self._tmpdirs = tempfile.mkdtemp(prefix="jobd-tmp-")
        self._failure: str | None = None
        self._reports = Reports(self._folder)
        self._orders: dict[Key, Order] = {}  # Those that it has been given, and not accounted for.
        self._running: dict[Key, str] = {}  # Their attribute files.
        self._unreported = asyncio.Queue[Key]()
        self._active_at = time.monotonic()
        self._limit: float = settings["time_limit"] or math.inf
        self._ends_at = self._active_at + node.time_left(self._limit, self._folder)
        self._longest = 0.0  # Of its jobs that had no time limit.
        self._longest_limit = 0.0
        self._closing = False
        self._cache_time = min(caches.cache_time(caches.own_mounts()), FOR_EVER)
        # If it left before its first orders could come, so would every worker after it.
        there_and_back = _FIRST_ANSWER + 2 * min(self._cache_time, settings["settle"])
        self._patience: float = max(settings["idle"], there_and_back)

    async def run(self) -> None:
        if len(devices := self._machine.devices) < (gpus := self._settings["gpus"]):
            found = f"CUDA_VISIBLE_DEVICES on {os.uname().nodename} is {','.join(devices)!r}"
            self._leave(f"it was to have {gpus} GPUs, but {found}")
        self._pool.open(self._scratch)
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._end)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Its script has held them back until now.
        chores = self._read_orders, self._watch_attributes, self._keep_time, self._hold_inquests
        for work in chores:
            self._loop.spawn(work)
        while True:
            if is_over := self._closing and self._pool.is_idle:
                await self._unreported.join()
            await self._report()
            if is_over and self._reports.all_sent:
                break
            await asyncio.sleep(_TICK if self._orders or is_over else _PAUSE_IF_FREE / 2)
        self._leave(self._failure and f"it {self._failure}")

    @property
    def _remaining(self) -> float:
        return self._ends_at - time.monotonic()

    async def _report(self) -> None:
        standing: dict[str, object] = {
            "closing": self._closing,
            "cache_time": self._cache_time,
            "trouble": self._failure or self._pool.spawn_trouble,
        }
        if self._reports.gather(standing, None if self._limit == math.inf else self._remaining):
            try:
                await self._loop.in_thread(self._reports.send)
            except OSError as error:
                await asyncio.sleep(_FAULT_PAUSE)
                # A full disk may have kept the markers from being written too, so results wait.
                is_owed = self._reports.has_results and not isinstance(error, FileNotFoundError)
                if self._closing and self._pool.is_idle and not is_owed:
                    self._leave(f"it cannot write a report: {error}")

    # Orders

    async def _read_orders(self) -> None:
        done: list[str] = []
        while True:
            began = time.monotonic()
            with suppress(OSError):
                letters = await self._loop.in_thread(lambda: self._fetch(done))
                for name, messages in letters.items():
                    done.append(name)
                    for message in messages:
                        self._obey(message)
                    self._active_at = time.monotonic()
                self._pool.dispatch()
            now, has_room = time.monotonic(), self._pool.cpus_used < self._settings["cpus"]
            pause = min((now - self._active_at) / 4, _PAUSE_IF_FREE if has_room else _PAUSE_IF_FULL)
            await asyncio.sleep(max(pause, _TICK, min(now - began, _FAULT_PAUSE)))

    def _fetch(self, done: list[str]) -> dict[str, list[dict[str, Any]]]:
        while done:
            mail.delete(self._folder, done[-1])
            done.pop()
        letters = {}
        for name in mail.waiting(self._folder, mail.ORDER):
            with suppress(ValueError):
                letters[name] = json.loads(mail.read(self._folder, name))
        return letters

    def _obey(self, message: dict[str, Any]) -> None:
        key = message.get("job", 0), message.get("token", "")
        phase = found[0] if (found := self._pool.find(key)) else None
        match message["kind"]:
            case "run":
                self._take(message)
            case "close":
                self._close()
            case "cancel":
                self._pool.cancel(key)
                if phase == "queued":
                    self._give_back(key)
            case "start" if phase == "queued":
                self._pool.hurry(key)
            case _ if phase != "queued" and (link := self._pool.link_to(key)):
                link.request(message, key)

    def _take(self, message: dict[str, Any]) -> None:
        self._reports.add("heard", message["token"])
        self._patience = self._settings["idle"]
        sender = Sender(os.geteuid(), None, *message["sender"])
        own = {name: os.environ[name] for name in self._settings["passed_on"] if name in os.environ}
        own |= {name: value for name, value in os.environ.items() if name.startswith(_TRACKING)}
        environments = {
            name: given | own | {WORKER_TOKEN: os.environ[WORKER_TOKEN]}
            for name, given in message["environments"].items()
        }
        for order in message["orders"]:
            key, limit = (order["job"], order["token"]), order["time_limit"] or 0
            self._orders[key] = order
            self._longest_limit = max(self._longest_limit, limit)
            if self._closing or limit > self._remaining:
                self._give_back(key)
            else:
                order["in_worker"] = True
                order["tmpdir"] = f"{self._tmpdirs}/{order['job']}-{order['token']}"
                order["env"].setdefault("TMPDIR", order["tmpdir"])
                self._pool.add(
                    sender, order, environments[order.pop("environment")], message["gpus"]
                )

    def _give_back(self, key: Key) -> None:
        """If it has begun after all, the daemon finds its claim, and its end is still reported."""
        self._orders.pop(key, None)
        self._running.pop(key, None)
        self._reports.add("returned", key)

    # Jobs

    def _hear(self, news: News) -> None:
        key = news.get("job", 0), news.get("token", "")
        match news["kind"]:
            case "started":
                self._reports.add("started", news)
                if key in self._orders:
                    self._running[key] = self._orders[key]["attrs"]
            case "finished":
                self._finished(key, news)
            case "killed" | "lost":
                # A killed runner takes with it the reports that it had yet to send. Those attempts
                # go to another, which finds them claimed.
                self._unreported.put_nowait(key)
            case "suspension":
                self._reports.add("suspended", (*key, news["suspended"]))

    async def _hold_inquests(self) -> None:
        """One at a time, so that a mount which hangs does not take every thread."""
        while True:
            key = await self._unreported.get()
            while order := self._orders.get(key):
                try:
                    news = await self._loop.in_thread(partial(inquest.hold, order))
                except OSError:
                    await asyncio.sleep(_FAULT_PAUSE)
                    continue
                if news is None:
                    self._give_back(key)
                else:
                    self._finished(key, news)
            self._unreported.task_done()

    def _finished(self, key: Key, news: News) -> None:
        self._running.pop(key, None)
        self._active_at = time.monotonic()
        if (order := self._orders.pop(key, None)) and order["time_limit"] is None:
            self._longest = max(self._longest, news["exit"]["usage"].get("wall_seconds", 0))
        self._reports.finished(news)

    async def _watch_attributes(self) -> None:
        watcher = Attributes()
        while True:
            await asyncio.sleep(_ATTRS_PAUSE)
            if files := dict(self._running):
                for each in await self._loop.in_thread(lambda: watcher.changed(files)):
                    if each[:2] in self._running:  # Or its end has brought later ones.
                        self._reports.add("attrs", each)

    # Leaving

    async def _keep_time(self) -> None:
        while not self._closing:
            await asyncio.sleep(_PAUSE_IF_FREE)
            # A job with no limit of its own is taken to be as long as the longest so far.
            margin = max(self._settings["margin"], min(self._longest, self._limit / 2))
            idle_for = time.monotonic() - self._active_at if self._pool.is_idle else 0
            if (trouble := self._pool.spawn_trouble) and (
                self._pool.spawn_failures >= _MOST_SPAWN_FAILURES
            ):
                why = await self._loop.in_thread(partial(node.why_no_runner, self._scratch))
                self._failure = f"cannot start a runner: {why}" if why else trouble
                self._close()
            elif self._remaining < margin or idle_for >= self._patience:
                self._close()
            elif self._remaining < self._longest_limit:
                for order in list(self._pool.queued()):
                    if (order["time_limit"] or 0) > self._remaining:
                        self._pool.cancel(key := (order["job"], order["token"]))
                        self._give_back(key)

    def _close(self) -> None:
        """The daemon takes back whatever has not started, once it hears of this."""
        self._closing = True
        self._pool.wind_down()

    def _leave(self, complaint: str | None = None) -> NoReturn:
        """At once, since a thread that hangs on a mount would keep it here."""
        self._pool.close()
        for folder in (self._scratch, self._tmpdirs):
            shutil.rmtree(folder, ignore_errors=True)
        if complaint:
            words = complaint.encode(errors="replace")
            with suppress(OSError):
                os.write(sys.stderr.fileno(), b"jobd: %s\n" % words)
            with suppress(OSError), open(f"{self._folder}/{markerfiles.FAILED}", "wb") as note:
                note.write(words)
        os._exit(bool(complaint))

    def _end(self) -> None:
        self._closing = True
        self._reports.told_to_end_at = self._reports.told_to_end_at or time.time()
        self._pool.end_all()
        # It starts no more runners, and may be killed before its last job has gone.
        shutil.rmtree(self._scratch, ignore_errors=True)


def main(scratch: str, settings: str) -> None:
    """`scratch` is a folder of its own on this node, which holds its code."""

    async def work() -> None:
        async with asyncio.TaskGroup() as tasks:
            told = json.loads(settings) | json.loads(os.environ[WORKER_SIZE])
            await Worker(told, scratch, AsyncioLoop(tasks)).run()

    os.environ[WORKER_TOKEN] = os.environ["JOBD_TOKEN"]
    os.chdir("/")
    try:
        asyncio.run(work())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
