import ast
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from jobd.state import reads, schema, writes
from jobd.state.job import Job
from jobd.state.sql import Write
from jobd.state.store import StoreError, open_store
from jobd.wire.states import WorkdirState
from jobd.wire.terms import Policy, Resources

pytestmark = pytest.mark.anyio


def one_job():
    job = Job(
        id=1,
        uid=0,
        user="root",
        backend="here",
        submitted_at=0.0,
        resources=Resources(cpus=2),
        policy=Policy(),
    )
    return job, writes.arrivals([writes.Arrival(job, [None], 0, 0, "digest")])


def pragma(name):
    [(value,)] = yield f"PRAGMA {name}", ()
    return value


async def test_commits_are_synced_through_a_private_write_ahead_log(tmp_path):
    async with open_store(str(tmp_path / "db")) as store:
        assert await store.read_ahead(pragma("journal_mode")) == "wal"
        assert await store.read_ahead(pragma("synchronous")) == 2
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_requests_share_statements_but_pass_no_other_write():
    def request(name):
        return [writes.uses([]), writes.descriptions({name: "{}"}), writes.blobs({name: b""})]

    merged = writes.merged([*request("a"), *request("b"), writes.probe(), *request("c")])
    assert [write.rows for write in merged] == [
        [("a", "{}"), ("b", "{}")],
        [("a", b""), ("b", b"")],
        [()],
        [("c", "{}")],
        [("c", b"")],
    ]


async def test_a_store_that_is_cancelled_still_closes_every_connection(tmp_path):
    log = tmp_path / "db-wal"  # SQLite removes it when the last one closes.
    with anyio.CancelScope() as scope:
        async with open_store(str(tmp_path / "db")) as store:
            await store.read(pragma("user_version"))
            assert log.exists()
            scope.cancel()
            await anyio.sleep_forever()
    assert not log.exists()


async def test_commits_at_once_do_not_share_a_transaction(tmp_path):
    def stored():
        return sorted(number for (number,) in (yield "SELECT number FROM scratch", ()))

    async def commit(number):
        batch = [Write("INSERT INTO scratch VALUES (?)", [(number,)])]
        if number % 2:
            with pytest.raises(StoreError, match="nowhere"):
                await store.commit([*batch, Write("INSERT INTO nowhere VALUES (?)", [(1,)])])
        else:
            await store.commit(batch)

    async with open_store(str(tmp_path / "db")) as store:
        await store.commit([Write("CREATE TABLE scratch AS SELECT ? AS number", [(-2,)])])
        async with anyio.create_task_group() as tasks:
            for number in range(20):
                tasks.start_soon(commit, number)
        assert await store.read(stored()) == list(range(-2, 20, 2))


async def test_a_failed_batch_stores_nothing_and_the_next_one_works(tmp_path):
    _, arrival = one_job()
    async with open_store(str(tmp_path / "db")) as store:
        with pytest.raises(StoreError, match="nowhere"):
            await store.commit([arrival, Write("INSERT INTO nowhere VALUES (?)", [(1,)])])
        assert (await store.read(reads.snapshot())).jobs == []
        await store.commit([arrival])
        [loaded] = (await store.read(reads.snapshot())).jobs
        assert loaded.resources == Resources(cpus=2)


async def test_the_schema_refuses_to_delete_under_a_live_job(tmp_path):
    job, arrival = one_job()
    job.workdir_state = WorkdirState.REMOVING
    async with open_store(str(tmp_path / "db")) as store:
        with pytest.raises(StoreError, match="only_a_confirmed_end_allows_deletion"):
            await store.commit([arrival, *writes.jobs([job])])


async def test_each_migration_runs_once_and_whole(tmp_path, monkeypatch):
    path, known = str(tmp_path / "db"), schema.migrations()
    async with open_store(path) as store:
        await store.commit([one_job()[1]])

    monkeypatch.setattr(schema, "migrations", lambda: [*known, "CREATE TABLE t (a); NONSENSE;"])
    with pytest.raises(StoreError, match="NONSENSE"):
        async with open_store(path):
            pass

    monkeypatch.setattr(schema, "migrations", lambda: [*known, "CREATE TABLE t (a);"])
    for _ in range(2):
        async with open_store(path) as store:
            assert await store.read(pragma("user_version")) == len(known) + 1
            assert len((await store.read(reads.snapshot())).jobs) == 1


async def test_a_database_from_a_newer_version_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA user_version = 999")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(StoreError, match="newer jobd"):
        async with open_store(str(tmp_path / "db")):
            pass
    assert (tmp_path / "db").read_bytes() == before


async def test_a_backup_is_one_consistent_file_while_commits_go_on(tmp_path):
    fill = """CREATE TABLE ledger AS
              WITH n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ?)
              SELECT id, 0 AS amount, zeroblob(4000) FROM n"""
    move = Write("UPDATE ledger SET amount = amount + ? WHERE rowid = ?", [(1, 1), (-1, 2000)])

    async def commit_for_ever():
        while True:
            await store.commit([move])

    (saved := tmp_path / "saved").mkdir()
    moved = set()
    async with open_store(str(tmp_path / "db")) as store, anyio.create_task_group() as tasks:
        await store.commit([Write(fill, [(2000,)])])
        tasks.start_soon(commit_for_ever)
        while len(moved) < 3:
            await store.back_up(str(saved / "copy"))
            with closing(sqlite3.connect(f"file:{saved}/copy?mode=ro", uri=True)) as copy:
                [(total, most)] = copy.execute("SELECT sum(amount), max(amount) FROM ledger")
                assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert (total, list(saved.iterdir())) == (0, [saved / "copy"])
            moved.add(most)
        tasks.cancel_scope.cancel()


# What SQLite has learnt since 3.26, which RHEL 8 has, and that jobd could be tempted by.
TOO_NEW = re.compile(
    r"""VACUUM\s+INTO | RETURNING | DROP\s+COLUMN | \bSTRICT\b | GENERATED\s+ALWAYS | MATERIALIZED
    | NULLS\s+(FIRST|LAST) | FILTER\s*\( | (RIGHT|FULL)\s+(OUTER\s+)?JOIN | DISTINCT\s+FROM
    | ALTER\s+COLUMN | \bSET\s[^(;]*\sFROM\b | -> | \[\# | sqlite_schema
    | \b(iif|concat|concat_ws|format|string_agg|unixepoch|timediff|unhex|octet_length|jsonb\w*
        |ceil|floor|pow|sqrt|sign|substring)\(""",
    re.VERBOSE,
)


def test_no_sql_is_too_new_for_the_oldest_sqlite():
    texts = [re.sub("--.*", "", script) for script in schema.migrations()]
    for module in Path(schema.__file__).parent.glob("*.py"):
        if re.search(r"\b(SELECT|INSERT|UPDATE|DELETE|PRAGMA) ", source := module.read_text()):
            constants = (n.value for n in ast.walk(ast.parse(source)) if type(n) is ast.Constant)
            texts += [value for value in constants if isinstance(value, str)]
    assert any("FROM jobs" in text for text in texts)
    assert [found[0] for text in texts if (found := TOO_NEW.search(text))] == []
