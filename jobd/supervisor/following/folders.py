"""Which folders are worth watching for one backend's attempts."""

from collections import Counter
from functools import partial

from jobd.jobdirs.layout import SHARD_SIZE
from jobd.supervisor.common.books import Books
from jobd.supervisor.common.messages import Folder, Watch
from jobd.supervisor.common.site import BackendInfo
from jobd.supervisor.following.trail import Trail

_LINGER = 5.0  # Each change restarts a watcher, and another job often follows.


class Folders:
    def __init__(self, info: BackendInfo, books: Books) -> None:
        self._info = info
        self._books = books
        self._of: dict[Trail, tuple[Folder, ...]] = {}
        self._users = Counter[Folder]()
        self._watched: frozenset[Folder] = frozenset()

    def __bool__(self) -> bool:
        return bool(self._of)

    def add(self, trail: Trail, markers: bool) -> None:
        if trail not in self._of:
            job = trail.job
            shard = (Folder(job.uid, job.id - job.id % SHARD_SIZE),) if markers else ()
            self._of[trail] = (Folder(job.uid, None), *shard)
            self._users.update(self._of[trail])

    def remove(self, trail: Trail) -> None:
        for folder in self._of.pop(trail, ()):
            self._users[folder] -= 1
            if not self._users[folder]:
                when = self._books.now.steady + _LINGER
                self._books.timers.set((self, folder), when, partial(self._let_go, folder))

    def _let_go(self, folder: Folder) -> None:
        if not self._users[folder]:
            del self._users[folder]

    def issue(self) -> None:
        if self._users.keys() != self._watched:
            self._watched = frozenset(self._users)
            if self._info.place is None:
                self._books.effects.append(Watch(self._info.name, self._watched))
