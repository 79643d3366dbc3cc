"""The daemon's routes that search, count and forecast."""

import sqlite3
from contextlib import closing
from datetime import datetime
from urllib.parse import urlencode

import pytest

import jobd
from jobd.state import activity, forecast, searching
from jobd.state.queries import EVERYONES, among
from jobd.state.schema import upgrade_scripts
from jobd.wire.states import State
from tests.harness import ApiError
from tests.web.farm import FRAMES, HELD, MARKED, SIMULATION, SINGLES


def get(daemon, route, **query):
    return daemon.api("GET", f"/v1/{route}?{urlencode(query)}")


@pytest.mark.parametrize(
    ("search", "ids"),
    [
        ("OCEAN", SIMULATION),
        ("33", [33]),
        ("31-33,99", [31, 32, 33, 99]),
        ("040", [*FRAMES, 40]),
        ("mira_k", FRAMES),
        ("artist=Mira beauty 5-6", [5, 6]),
        ("comp[2]", [HELD[1]]),
        ("[2]", [SIMULATION[1], HELD[1]]),
        ("_", FRAMES),
        ("%", []),
        ("sleep", []),  # Commands are not searched.
        ("\\ \" ' é = 9-1 [", []),
    ],
)
def test_a_search_finds_ids_names_and_labels(farm, search, ids):
    assert [job["id"] for job in get(farm, "jobs", search=search)["jobs"]] == list(ids)
    assert sum(get(farm, "counts", search=search)["jobs"].values()) == len(ids)


def test_a_search_finds_what_json_spells_otherwise(daemon):
    job = daemon.submit("true", name='a"b\\c=é', labels={"k": "x=y"}, hold=True)
    for search in ('a"b\\c=é', '"b\\', "k=x=y"):
        assert [each["id"] for each in get(daemon, "jobs", search=search)["jobs"]] == [job]


def test_a_search_is_bounded_and_selects_nothing_to_act_on(farm):
    with pytest.raises(ApiError, match="at most 16 words"):
        get(farm, "jobs", search="a " * 17)
    with pytest.raises(ApiError, match="search"):
        farm.api("POST", "/v1/jobs/cancel", {"select": {"search": "comp"}, "dry_run": True})


def test_the_python_client_never_takes_no_jobs_for_all(farm):
    client = jobd.Client(farm.socket)
    assert client.counts([1, 2, HELD[0]]).jobs == {"held": 1, "failed": 2}
    assert (client.counts([]).jobs, client.causes([])) == ({}, [])


def test_with_before_pages_fall(farm):
    page = get(farm, "jobs", before=10, limit=3)
    assert ([job["id"] for job in page["jobs"]], page["next"]) == ([9, 8, 7], 7)
    page = get(farm, "batches", before=SINGLES[1], limit=3)
    assert [each["id"] for each in page["batches"]] == [SINGLES[0], HELD[0], SIMULATION[0]]
    rest = get(farm, "batches", before=page["next"], limit=3)
    assert ([each["id"] for each in rest["batches"]], rest["next"]) == ([MARKED, 1], None)


def test_causes_cover_jobs_that_never_ran_and_say_which_are_replaced(daemon):
    first, _ = daemon.submit("exit 2", array="1-2")
    dependent = daemon.submit("true", after=first)
    daemon.all_ended()
    daemon.submit("exit 2", array="1", hold=True)
    causes = {each["cause"]: each for each in get(daemon, "causes")}
    assert {
        key: (each["count"], each["replaced"], each["ids"]) for key, each in causes.items()
    } == {
        "exit/2/": (2, 1, "1-2"),
        "dependency//": (1, 0, "3"),
    }
    assert [job["id"] for job in get(daemon, "jobs", cause="dependency//")["jobs"]] == [dependent]


def test_activity_ends_with_the_present(farm):
    before = datetime.fromisoformat(get(farm, "status")["now"]).timestamp()
    found = get(farm, "activity", seconds=86400)
    assert (found["running"][-1], found["waiting"][-1]) == (1, 1 + len(HELD) + len(SINGLES))
    assert (len(found["waiting"]), found["waiting"][0], found["step_seconds"]) == (121, 0, 720)
    assert datetime.fromisoformat(found["since"]).timestamp() + 86400 > before


class Records:
    """A database of the daemon's, with jobs at times of the test's choosing."""

    def __init__(self, database):
        self._database = database
        for script in upgrade_scripts(0):
            database.executescript(script)

    def insert(self, table, **values):
        columns = self._database.execute(f"PRAGMA table_info({table})")
        row = {name: 0 for _, name, _, required, *_ in columns if required} | values
        statement = f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})"
        return self._database.execute(statement, [*row.values()]).lastrowid

    def job(self, state, submitted=0, started=None, ended=None, exited=None, progress=None):
        attrs = progress and f'{{"progress": "{progress}"}}'
        fields = {"state": state, "submitted_at": submitted, "ended_at": ended, "attrs": attrs}
        job = self.insert("jobs", token="t", **fields)
        times = {"started_at": started, "ended_at": exited, "confirmed_at": ended}
        self.insert("attempts", job=job, token="t", **times)
        return job

    def read(self, reading):
        rows = None
        try:
            while True:
                rows = self._database.execute(*reading.send(rows)).fetchall()
        except StopIteration as done:
            return done.value

    def seconds_left(self, now):
        counts = self._database.execute("SELECT state, count(*) FROM jobs GROUP BY 1")
        counts = {State(state): count for state, count in counts}
        return self.read(forecast.seconds_left(EVERYONES, [1, 1000], counts, now))


@pytest.fixture
def records():
    with closing(sqlite3.connect(":memory:")) as database:
        yield Records(database)


def test_activity_follows_from_the_records(records):
    records.job("succeeded", submitted=5, started=15, ended=25)  # Before the period.
    records.job("succeeded", submitted=5, started=105, exited=125, ended=135)
    records.job("cancelled", submitted=115, ended=145)
    records.job("running", submitted=135, started=999)  # Its node's clock is ahead.
    retried = records.job("waiting", submitted=5)
    for at, state, message in ((115, "failed", None), (135, "waiting", "retried by ann")):
        records.insert("events", at=at, job=retried, kind="state", state=state, message=message)
    running, waiting = records.read(activity.running_and_waiting(EVERYONES, 100, 10, 6))
    assert running == [0, 1, 1, 0, 0, 1]
    assert waiting == [2, 1, 1, 1, 3, 1]


def test_the_time_left_goes_by_the_pace_of_the_jobs(records):
    for _ in range(8):
        records.job("waiting")
    for _ in range(2):
        records.job("running", started=100)
    assert records.seconds_left(150) is None
    for _ in range(2):
        records.job("succeeded", started=0, ended=100)
    assert records.seconds_left(150) == pytest.approx(50 + 4 * 100)
    records.job("held")
    for _ in range(30):
        records.job("failed", started=100, ended=100.01)
    assert records.seconds_left(150) == pytest.approx(50 + 4 * 100, rel=0.01)


def test_the_time_left_goes_by_progress_before_any_job_has_ended(records):
    records.job("running", started=0, progress="60/240")
    assert records.seconds_left(100) == pytest.approx(300)
    records.job("waiting")
    assert records.seconds_left(100) == pytest.approx(300 + 400)


def test_a_long_pause_does_not_slow_the_pace(records):
    records.job("succeeded", started=0, ended=100)
    records.job("waiting")
    assert records.seconds_left(86400) is None
    records.job("running", started=86400)
    assert records.seconds_left(86450) == pytest.approx(50 + 100)


def test_a_search_among_few_jobs_is_not_taken_for_a_quick_read():
    """It reads every description, and the supervisor shares the connections for quick reads."""
    few = among([1, 2])
    assert searching.narrowed(few, "", 1, "exit/1/").few_jobs
    assert not searching.narrowed(few, "frame", None, None).few_jobs
