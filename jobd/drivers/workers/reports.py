"""What a worker has yet to tell the daemon. Standard library only."""

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from jobd.drivers.local.protocol import BRIEF, Key, News
from jobd.drivers.workers import mail
from jobd.jobdirs import attrs

_HEARTBEAT = 2.0
_MOST_UNREAD = 100  # Beyond that the daemon is away, and needs no more heartbeats.
# A batch system signals processes one by one, so a job may only have had its turn before the
# worker. Its end is held back for so long, to see whether the worker is told to end too.
_SUSPICION = 0.05
# An end can wait to be reported behind a mount or a frozen worker. One this old stands by itself.
_BEYOND_SUSPICION = 1.0


class Reports:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._number = 0
        self._sent_at = -_HEARTBEAT
        self._news: defaultdict[str, list[Any]] = defaultdict(list)
        self._held: list[tuple[float, News]] = []
        self._standing: dict[str, object] = {}
        self._unsent = b""
        self._is_heartbeat = self._carries_results = False
        self.told_to_end_at: float | None = None  # By the clock that runners use.

    @property
    def all_sent(self) -> bool:
        return not (self._news or self._held or self._unsent)

    @property
    def has_results(self) -> bool:
        return bool(self._held) or "finished" in self._news or self._carries_results

    def add(self, kind: str, item: object) -> None:
        self._news[kind].append(item)

    def finished(self, news: News) -> None:
        ended = news["exit"]
        is_undisturbed = ended.get("code") == 0 and not ended.get("stopped")
        if is_undisturbed and ended["usage"].get("wall_seconds", 0) < BRIEF:
            self.add("finished", news)  # It was over before it could have set a trap.
        else:
            self._held.append((time.monotonic(), news))

    def gather(self, standing: dict[str, object], remaining: float | None) -> bool:
        """Makes the next letter, if one is due. Says whether there is one to send."""
        now, told_at = time.monotonic(), self.told_to_end_at
        while self._held and (told_at or now - self._held[0][0] >= _SUSPICION):
            self.add("finished", news := self._held.pop(0)[1])
            ended = news["exit"]
            is_suspect = told_at and ended.get("at", told_at) > told_at - _BEYOND_SUSPICION
            if is_suspect and ended.get("stopped") in (None, "signal"):
                ended["cause"] = "worker-ended"
        is_due = self._news or standing != self._standing or now - self._sent_at >= _HEARTBEAT
        if is_due and not self._unsent:
            self._is_heartbeat = not self._news and standing == self._standing
            self._unsent = json.dumps({**standing, "remaining": remaining, **self._news}).encode()
            self._standing, self._sent_at = standing, now
            self._carries_results = "finished" in self._news
            self._news.clear()
        return bool(self._unsent)

    def send(self) -> None:
        """This blocks, and raises OSError. The letter stays until it has been written."""
        if not self._is_heartbeat or len(mail.waiting(self._folder, mail.REPORT)) < _MOST_UNREAD:
            self._number += 1
            mail.send(self._folder, f"{mail.REPORT}{self._number:012}", self._unsent)
        self._unsent, self._carries_results = b"", False


class Attributes:
    """Finds the running jobs whose attribute files have changed, with one listing for all."""

    def __init__(self) -> None:
        self._seen: dict[Key, dict[str, str] | None] = {}

    def changed(self, files: dict[Key, str]) -> list[tuple[int, str, dict[str, str]]]:
        """This blocks."""
        there, seen, changed = set[str](), {}, []
        for folder in {os.path.dirname(path) for path in files.values()}:
            with suppress(OSError):
                there.update(f"{folder}/{name}" for name in os.listdir(folder))
        for key, path in files.items():
            with suppress(OSError):
                values = seen[key] = attrs.read(path).values if path in there else None
                if values is not None and values != self._seen.get(key):
                    changed.append((*key, values))
        self._seen = seen
        return changed
