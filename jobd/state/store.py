"""The database. aiosqlite needs asyncio, so the store keeps one asyncio thread behind a portal."""

import asyncio
import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import TypeVar, cast
from urllib.parse import quote

import aiosqlite
import anyio
import msgspec
from anyio.from_thread import BlockingPortal, start_blocking_portal

from jobd.state.reads import Identity, identity
from jobd.state.schema import SchemaTooNew, upgrade_scripts
from jobd.state.sql import Reading, Write

T = TypeVar("T")
log = logging.getLogger(__name__)

_READERS, _SLOW_READERS = 3, 2
# A restored daemon must not give out the ids, and so the directories, of jobs that came later.
_ID_GAP = 10_000_000
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

# Otherwise sqlite3 searches for a way to adapt each of these, which adds half to the cost of a row.
sqlite3.register_adapter(type(None), lambda _: None)
sqlite3.register_adapter(bool, int)


class StoreError(Exception):
    """The database cannot be read or written. The message names the file and the cause."""


class Store:
    def __init__(self, path: str, portal: BlockingPortal) -> None:
        self._path = path
        self._portal = portal
        self._connections = AsyncExitStack()
        self._writer: aiosqlite.Connection
        self._readers: asyncio.LifoQueue[aiosqlite.Connection] = asyncio.LifoQueue()
        # Tasks that share a connection share its transaction, so they take turns.
        self._writing = anyio.CapacityLimiter(1)
        self._reading = anyio.CapacityLimiter(_READERS)
        self._reading_slowly = anyio.CapacityLimiter(_SLOW_READERS)
        # Once found, it stands: a damaged file can take a commit, but is no ground for deleting.
        self.damage: str | None = None

    async def commit(self, writes: Sequence[Write]) -> None:
        """Returns once all are on disk. After an error, none may be relied on."""
        if self.damage is not None:
            raise StoreError(self.damage)
        await self._cross(self._writing, lambda: self._commit(writes))

    async def read(self, reading: Reading[T], quick: bool = True) -> T:
        """Readings that may be slow take turns apart, so that they never hold up a quick one."""
        turn = self._reading if quick else self._reading_slowly
        return await self._cross(turn, lambda: self._read(reading))

    async def read_ahead(self, reading: Reading[T]) -> T:
        """For the supervisor's loop, which must not queue behind clients' slow queries."""
        return await self._cross(self._writing, lambda: _drive(self._writer, reading))

    async def back_up(self, path: str) -> None:
        """Writes a consistent copy, while commits go on."""
        await self._cross(self._reading_slowly, lambda: self._back_up(path, _ID_GAP))

    async def _cross(self, turn: anyio.CapacityLimiter, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await anyio.to_thread.run_sync(lambda: self._portal.call(work), limiter=turn)
        except msgspec.DecodeError as error:  # SQLite cannot see damage inside a value.
            raise StoreError(self._damaged(error)) from error
        except (sqlite3.Error, OSError, SchemaTooNew) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE and self.damage is None:
                self.damage = self._damaged(error)
                log.error("%s", self.damage)
            message = self.damage or f"cannot use the database {self._path}: {error}"
            raise StoreError(message) from error

    def _damaged(self, how: object) -> str:
        return (
            f"the database {self._path} is damaged ({how}). Jobs run on. With the daemon stopped, "
            f"move {self._path} and its -wal and -shm files away, and put a copy from "
            "`jobd backup` in its place"
        )

    # The rest runs on the asyncio thread.

    async def _open(self) -> None:
        if _size(f"{self._path}-wal") and not _size(self._path):  # SQLite would delete the log.
            raise StoreError(self._damaged("it is missing or empty, but its -wal file is not"))
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))  # It holds environments.
        self._writer = await self._connect("PRAGMA synchronous = FULL")
        [(version,)] = await self._writer.execute_fetchall("PRAGMA user_version")
        scripts = upgrade_scripts(version)
        if version and scripts:
            await self._back_up(f"{self._path}.format-{version}", id_gap=0)
        await self._writer.execute_fetchall("PRAGMA journal_mode = WAL")
        for script in scripts:
            await self._writer.executescript(script)
        for _ in range(_READERS + _SLOW_READERS):
            self._readers.put_nowait(await self._connect("PRAGMA query_only = ON"))

    async def _connect(self, pragma: str) -> aiosqlite.Connection:
        opening = aiosqlite.connect(self._path, isolation_level=None)
        connection = await self._connections.enter_async_context(opening)
        connection.row_factory = sqlite3.Row
        await connection.execute_fetchall(pragma)
        return connection

    async def _back_up(self, path: str, id_gap: int) -> None:
        await asyncio.to_thread(_copy, self._path, path, id_gap)

    async def _commit(self, writes: Sequence[Write]) -> None:
        try:
            await self._writer.execute("BEGIN IMMEDIATE")
            for statement, rows in writes:
                await self._writer.executemany(statement, rows)
            await self._writer.commit()
        except BaseException:
            with suppress(sqlite3.Error):
                await self._writer.rollback()
            raise

    async def _read(self, reading: Reading[T]) -> T:
        connection = await self._readers.get()
        try:
            return await _drive(connection, reading)
        finally:
            self._readers.put_nowait(connection)


def peek_identity(path: str) -> Identity | None:
    """For `jobd check`, which may lock nothing and leave nothing. None if it cannot be read."""
    uri = f"file:{quote(path)}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        for row in database.execute(*next(identity())):
            return Identity(*row)
    return None


def _copy(database: str, path: str, id_gap: int) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(path)) as copy:
        # All pages in one step, which reads one snapshot. In several, each commit would restart it.
        source.backup(copy, pages=-1)
        # It has inherited the write-ahead mode, but has to be one file that opens anywhere.
        copy.execute("PRAGMA journal_mode = DELETE")
        with copy:
            copy.execute(  # The row is missing until the first job.
                """INSERT INTO sqlite_sequence SELECT 'jobs', 0
                   WHERE 'jobs' NOT IN (SELECT name FROM sqlite_sequence)"""
            )
            copy.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'jobs'", (id_gap,))
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


async def _drive(connection: aiosqlite.Connection, reading: Reading[T]) -> T:
    try:
        query = next(reading)
        while True:
            query = reading.send(list(await connection.execute_fetchall(*query)))
    except StopIteration as done:
        return cast(T, done.value)


@asynccontextmanager
async def open_store(path: str) -> AsyncIterator[Store]:
    with start_blocking_portal("asyncio") as portal:
        store = Store(path, portal)
        try:
            await store._cross(store._writing, store._open)
            yield store
        finally:
            # An unclosed connection's thread would keep the process from exiting.
            with anyio.CancelScope(shield=True):
                await store._cross(store._writing, store._connections.aclose)
