"""The daemon's end of the mail, which runs in an agent."""

import os
import time
from contextlib import suppress
from functools import cache

import msgspec
from msgspec.structs import replace

from jobd.drivers.contract import Mail
from jobd.drivers.workers import mail
from jobd.host.agent import progress
from jobd.jobdirs import caches, stamp
from jobd.jobdirs.layout import Layout
from jobd.wire.terms import WorkerName

_MOST_BYTES = 4 << 20  # For one worker in one call.
_decode = msgspec.json.Decoder(Mail).decode


def _folder(layout: Layout, worker: str) -> str:
    return layout.job_dir(*WorkerName.of(worker))


def deliver(layout: Layout, letters: list[tuple[str, bytes]]) -> None:
    """Each is for a worker. One whose directory has been removed is gone, and needs none."""
    stamp.check(layout)
    for worker, data in letters:
        with suppress(FileNotFoundError):
            mail.send(_folder(layout, worker), f"{mail.ORDER}{time.time_ns():020}", data)
        progress()
    stamp.verify(layout.root, layout.stamp)


def fetch(layout: Layout, workers: list[str], stored: list[tuple[str, str]]) -> list[Mail]:
    """Deletes the reports that have been `stored`, each a worker and a name, and reads the rest."""
    stamp.verify(layout.root, layout.stamp)
    for worker, name in stored:
        mail.delete(_folder(layout, worker), name)
    found, own_cache_time = [], cache(lambda: caches.cache_time(caches.own_mounts()))
    for worker in workers:
        folder, size = _folder(layout, worker), 0
        with suppress(FileNotFoundError):
            for name in mail.waiting(folder, mail.REPORT):
                size += len(data := mail.read(folder, name))
                with suppress(msgspec.DecodeError):  # A crash of its node can leave one empty.
                    report = _decode(data)
                    cache_time = max(report.cache_time, own_cache_time())
                    found.append(replace(report, worker=worker, name=name, cache_time=cache_time))
                if size > _MOST_BYTES:
                    break
        progress()
    return found


def is_folder(path: str) -> bool:
    """An agent needs the annotations."""
    return os.path.isdir(path)
