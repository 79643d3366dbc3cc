"""A database that cannot be believed is refused, with advice, and nothing is deleted."""

import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.faults.host import refusal
from tests.faults.jobs import Witness
from tests.harness import ApiError, until

PAGE = 4096
ADVICE = "jobd backup"


def change(database, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def overwrite(database, offset):
    with database.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * PAGE)


def spoil_table(database, name):
    [(page,)] = change(database, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    overwrite(database, (page - 1) * PAGE)


DAMAGE = {
    "header": lambda database: overwrite(database, 0),
    "cut short": lambda database: os.truncate(database, 3 * PAGE),
    "page": lambda database: spoil_table(database, "jobs"),
    "value": lambda database: change(database, "UPDATE jobs SET resources = '{\"cp'"),
    "empty": lambda database: os.truncate(database, 0),
    "missing": lambda database: database.unlink(),
}


@contextmanager
def put_back_afterwards(daemon):
    """Yields the database of a daemon that has stopped."""
    database = daemon.settings["state_dir"] / "jobd.db"
    sound = database.read_bytes()
    try:
        yield database
    finally:
        for file in database.parent.glob("jobd.db*"):
            file.unlink()
        database.write_bytes(sound)


def test_each_kind_of_damage_is_refused_at_every_start(daemon):
    job = Witness(daemon).ready()
    daemon.stop()
    files = sorted(daemon.settings["jobs_dir"].rglob("*"))
    for kind, damage in DAMAGE.items():
        with put_back_afterwards(daemon) as database:
            damage(database)
            is_new = kind in ("empty", "missing")
            for _ in range(1 + is_new):  # The first start must not make it look sound.
                assert ADVICE in refusal(daemon, 2 if is_new else 1), kind
    assert sorted(daemon.settings["jobs_dir"].rglob("*")) == files

    job.finish()
    assert daemon.start().ended(job.id)["state"] == "succeeded"
    assert job.unharmed


def test_a_daemon_that_cannot_read_its_status_still_stops(daemon):
    daemon.ended(daemon.submit("true"))
    daemon.stop()
    with put_back_afterwards(daemon) as database:
        daemon.start()
        spoil_table(database, "sqlite_sequence")
        change(database, "UPDATE identity SET probes = 9")  # So that cached pages are read again.
        assert ADVICE in daemon.jobd("status", status=None).stderr
        daemon.jobd("stop", status=None)
        assert daemon.process.wait(60) == 0


def test_the_log_of_a_lost_database_is_not_discarded(daemon):
    daemon.ended(daemon.submit("true"))
    daemon.kill()
    database, log = (daemon.settings["state_dir"] / name for name in ("jobd.db", "jobd.db-wal"))
    commits = log.read_bytes()
    away = database.rename(daemon.root / "away")
    assert ADVICE in refusal(daemon, 1)
    assert log.read_bytes() == commits

    away.rename(database)
    assert [view["state"] for view in daemon.start().jobs()] == ["succeeded"]


def test_damage_that_a_query_finds_stops_every_change(daemon):
    job = Witness(daemon).ready()
    daemon.reach(job.id, state="running")
    daemon.stop()
    with put_back_afterwards(daemon) as database:
        spoil_table(database, "events_by_job")
        daemon.start()
        for request in (daemon.history, lambda job: daemon.act(job, "keep")):
            with pytest.raises(ApiError, match=f"503.*{ADVICE}"):
                request(job.id)
        assert daemon.request("GET", "/healthz")[0] == 503
        assert daemon.metrics()["jobd_store_up"] == 0
        until(lambda: ADVICE in daemon.log.read_text())
        assert job.living
        daemon.jobd("stop")
        assert daemon.process.wait(60) == 0

    job.finish()
    assert daemon.start().ended(job.id)["state"] == "succeeded"
    assert job.unharmed
