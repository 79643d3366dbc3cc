"""`resume` runs what is new, failed or out of date, and nothing twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from jobd.wire.units import parse_ids
from tests.harness import ApiError

FIT = """echo $1 >>runs
while [ -e wait-$1 ]; do sleep 0.02; done
[ ! -e bad-$1 ] && echo >$1.out"""


@pytest.fixture
def sweep(daemon, here):
    def sweep(rows, **defaults):
        jobs = [{"command": [row], "creates": [f"{row}.out"]} for row in rows]
        defaults = {"shell": FIT, "cwd": str(here), "resume": True, **defaults}
        return daemon.api("POST", "/v1/batches", {"defaults": defaults, "jobs": jobs})

    return sweep


def kinds(receipt):
    return [receipt["resumed"][kind] for kind in ("done", "live", "again", "new")]


def test_rows_are_known_by_what_they_do(daemon, here, sweep):
    for name in ("bad-b", "wait-c"):
        (here / name).touch()
    assert sweep("abcd", resume=False)["ids"] == ["1", "2", "3", "4"]
    for job in (1, 2, 4):
        daemon.ended(job)
    (here / "bad-b").unlink()
    (here / "d.out").unlink()

    dry = sweep("edcba", dry_run=True)
    assert [(each["kind"], each["job"]) for each in dry["resumed"]["decisions"]] == [
        ("new", None), ("again", 4), ("live", 3), ("again", 2), ("done", 1),
    ]  # fmt: skip
    assert "d.out is missing" in dry["resumed"]["decisions"][1]["why"]
    assert len(dry["plans"]) == 3
    receipt = sweep("edcba", memory="100M", name="other")
    assert (receipt["ids"], kinds(receipt)) == (["5", "6", "3", "7", "1"], [1, 1, 2, 1])
    assert daemon.show(7)["resources"]["memory_bytes"] == 100 << 20

    (here / "wait-c").unlink()
    daemon.all_ended()
    assert kinds(sweep("abcde")) == [5, 0, 0, 0]
    assert sorted((here / "runs").read_text().split()) == list("abbcdde")
    assert kinds(sweep("a", env={"RATE": "2"})) == [0, 0, 0, 1]


def test_two_at_once_make_no_job_twice(daemon, sweep):
    with ThreadPoolExecutor() as pool:
        receipts = list(pool.map(lambda _: sweep("abcdef", hold=True), range(6)))
    assert {tuple(each["ids"]) for each in receipts} == {tuple("123456")}


def test_a_changed_input_and_a_rerun_stage(daemon, here):
    (data := here / "data").mkdir()
    (data / "x").write_text("1")

    def pipeline():
        def stage(shell, **spec):
            job = {"shell": shell, "resume": True, "array": "1-3", **spec}
            return daemon.api("POST", "/v1/batches", {"jobs": [job]})["ids"][0]

        first = stage("[ $JOBD_INDEX != 2 ] || grep 2 data/x", inputs=[str(data)])
        second = stage("echo second", after_each=first)
        daemon.all_ended()
        return first, second

    assert pipeline() == ("1-3", "4-6")
    assert pipeline() == ("1,7,3", "4,8,6")
    (data / "x").write_text("2")
    assert pipeline() == pipeline() == ("9-11", "12-14")
    daemon.act(10, "retry")
    daemon.all_ended()
    assert pipeline() == ("9-11", "12,15,14")


def test_replicates_stay_apart(daemon):
    def submit(count):
        jobs = [{"command": ["true"], "resume": True, "hold": True}] * count
        return daemon.api("POST", "/v1/batches", {"jobs": jobs})["ids"]

    assert (submit(2), submit(3)) == (["1", "2"], ["1", "2", "3"])


def test_no_row_runs_beside_a_job_with_its_result(daemon, here, sweep):
    (here / "bad-a").touch()
    sweep("a")
    daemon.ended(1)
    other = daemon.submit("true", cwd="/", creates=[str(here / "b.out")], hold=True)
    with pytest.raises(ApiError, match=f"job {other} also makes its result") as refusal:
        sweep("ab")
    assert (refusal.value.item, len(daemon.jobs())) == (1, 2)
    [successor] = sweep("a", hold=True)["ids"]
    with pytest.raises(ApiError, match=f"job {successor} also makes its result"):
        daemon.act(1, "retry")


def test_jobs_that_are_left_to_run_count_towards_max_running(daemon, here, sweep):
    for row in "abcd":
        (here / f"wait-{row}").touch()
    sweep("abc", max_running=2)
    for job in (1, 2):
        daemon.reach(job, state="running")
    [last] = parse_ids(sweep("abcd", max_running=1)["ids"][-1])[0]
    assert [daemon.show(job)["reason"] for job in (3, last)] == ["throttled"] * 2


def test_of_two_failures_with_one_result_only_the_newer_is_retried(daemon, here, sweep):
    (here / "bad-a").touch()
    for _ in range(2):
        daemon.ended(int(sweep("a")["ids"][0]))
    results = daemon.api("POST", "/v1/jobs/retry", {"select": {"state": ["failed"]}})["results"]
    assert [each["error"] is None for each in results] == [False, True]


def test_a_result_that_another_job_has_overwritten_is_made_again(daemon, sweep):
    for rate, expected in (("1", "new"), ("2", "new"), ("1", "again"), ("1", "done")):
        assert sweep("a", env={"RATE": rate})["resumed"][expected] == 1
        daemon.all_ended()


def test_rows_that_differ_only_in_where_they_print_may_move(daemon, here):
    def submit(rows):
        jobs = [{"stdout": f"{here}/{row}"} for row in rows]
        defaults = {"command": ["date"], "resume": True, "hold": True}
        return daemon.api("POST", "/v1/batches", {"defaults": defaults, "jobs": jobs})["ids"]

    assert (submit("ab"), submit("zab")) == (["1", "2"], ["3", "1", "2"])
