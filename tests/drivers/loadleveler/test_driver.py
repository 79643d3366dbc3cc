"""What is LoadLeveler's own, against the stand-in."""

import pytest
from msgspec.structs import replace

from jobd.conformance.queue import NODE, Fault
from jobd.drivers.contract import (
    DriverError,
    Gone,
    Health,
    Lasting,
    Management,
    PartlyRefused,
    Phase,
    Present,
    Task,
    Unknown,
    Verb,
)
from jobd.wire.terms import Resources
from jobd.wire.views import Usage
from tests.drivers.loadleveler import test_conformance
from tests.drivers.simulated import (
    bench_for,
    control,
    daemon_for,
    health_of,
    lose_sight_of,
    set_site,
)

SUITE = test_conformance.TestLoadLeveler()
STEP = "sched1.101.0"


@pytest.fixture
def bench(tmp_path):
    with bench_for(SUITE, tmp_path) as bench:
        yield bench


def test_a_silent_schedd_or_startd_leaves_a_doubt(bench):
    job = bench.running()
    with bench.changing(job) as entry:
        entry.extra["state"] = "NQ"
    assert isinstance(bench.look(job)[0], Unknown)

    lose_sight_of(bench, job)
    for down in True, False:
        set_site(bench, schedd_down=down)
        assert bench.becomes(Gone, job).node_down is down
    for answering, health in ({NODE: False}, Health.DOWN), ({"another": True}, Health.UNKNOWN):
        bench.cluster.set_nodes(answering)
        assert health_of(bench, NODE) is health
    with bench.cluster.failing(Fault.DOWN, "llstatus"):
        assert isinstance(bench.look(job)[0], Unknown)


@pytest.mark.parametrize(
    ("kind", "variables", "claimed"),
    [
        ("SERIAL", {}, (None, None)),
        ("PARALLEL", {"LOADL_PROCESSOR_LIST": "a a "}, ("a", "a")),
        ("PARALLEL", {"LOADL_PROCESSOR_LIST": "b a b "}, (None, "a b")),
        ("PARALLEL", {}, (None, "?")),
        ("PARALLEL", {"LOADL_HOSTFILE": "/no/such/file"}, (None, "?")),
        ("BLUE GENE", {"LOADL_PROCESSOR_LIST": ".0 Task"}, (None, None)),
    ],
)
def test_the_claim_names_the_nodes_or_says_that_it_cannot(bench, kind, variables, claimed):
    set_site(bench, host_variables={"LOADL_STEP_TYPE": kind} | variables)
    claim = bench.markers(bench.running()).claim
    assert (claim.node, claim.nodes) == claimed


def test_a_listing_that_is_not_understood_settles_only_the_jobs_whose_ids_are_known(bench):
    with bench.cluster.paused():
        job, garbled = bench.submit(), bench.submit()
        with bench.changing(garbled) as entry:
            entry.name = "two\nlines"
        bench.cancel(job)
        assert isinstance(bench.look(job)[0], Gone)
        job.attempt = replace(job.attempt, handle=None, native_id=None)
        assert isinstance(bench.look(job)[0], Unknown)


def test_the_two_holds_are_separate(bench):
    with bench.cluster.paused():
        job = bench.submit()
        assert control(bench, Verb.HOLD, job) == [f"llhold {STEP}"]
        assert control(bench, Verb.SYSTEM_RELEASE, job) == []
        assert control(bench, Verb.SYSTEM_HOLD, job) == [f"llhold -s {STEP}"]
        assert bench.becomes(Present, job).why == "it is in user hold and system hold"
        with pytest.raises(PartlyRefused, match="system hold first"):
            control(bench, Verb.RELEASE, job)
        assert control(bench, Verb.SYSTEM_RELEASE, job) == [f"llhold -r {STEP}"]
        assert control(bench, Verb.RELEASE, job) == [f"llhold -r {STEP}"]
        assert bench.becomes(Present, job).phase is Phase.QUEUED


def test_many_steps_share_a_command(bench):
    with bench.cluster.paused():
        jobs, both = (bench.submit(), bench.submit()), f"{STEP} sched1.102.0"
        assert control(bench, Verb.PRIORITY, *jobs, priority=-8) == [f"llprio -p 42 {both}"]
        assert control(bench, Verb.FAVOR, *jobs) == [f"llfavorjob {both}"]
        assert control(bench, Verb.UNFAVOR, *jobs) == [f"llfavorjob -u {both}"]
        with bench.cluster.failing(Fault.DOWN, "llcancel"), pytest.raises(PartlyRefused):
            bench.cancel(*jobs)
        assert control(bench, Verb.CANCEL, *jobs) == [f"llcancel {both}"]


def test_the_controls_of_a_running_step(bench):
    job = bench.running()
    with pytest.raises(PartlyRefused, match="would not stop it"):
        control(bench, Verb.HOLD, job)
    assert control(bench, Verb.SUSPEND, job) == [f"llpreempt {STEP}"]
    assert bench.becomes(Present, job).phase is Phase.SUSPENDED
    assert control(bench, Verb.SUSPEND, job) == []
    assert control(bench, Verb.RESUME, job) == [f"llpreempt -r {STEP}"]

    change = Resources(cpus=2, memory=1 << 30, time_limit=5400, queue="long", account="p")
    native = {"EXECUTION_FACTOR": "99"}
    assert control(bench, Verb.MODIFY, job, resources=change, native=native) == [
        f"llmodify {setting} {STEP}"
        for setting in ("-x 99", "-c 2", "-m 1024", "-W 30", "-C long", "-a p")
    ]
    assert control(bench, Verb.MODIFY, job, resources=Resources(time_limit=60)) == []

    [attempt] = bench.tracked(job)
    usage = bench.ask(lambda driver: driver.usage([attempt]))
    assert usage == {attempt.job: Usage(cpu_seconds=62.5, max_rss_bytes=2 << 20)}
    details = bench.ask(lambda driver: driver.details(attempt))
    assert list(details) == ["Job Step Id", "Job Name", "Step Name", "Owner", "Wall Clk Hard Limit"]


def test_the_site(bench):
    assert bench.ask(lambda driver: driver.check()) == "LoadLeveler 5.1.0.16"
    assert [node.state for node in bench.ask(lambda driver: driver.nodes())] == ["up", "up", "down"]
    [queue] = bench.ask(lambda driver: driver.queues())
    assert (queue.name, queue.cpus_used, queue.time_limit_seconds) == ("normal", 2, 3610)

    order = Management(Task.NATIVE, ["nosuch", "a"], operation="flush")
    with pytest.raises(DriverError, match="nosuch is not in"):
        bench.ask(lambda driver: driver.manage(order))
    assert bench.cluster.calls()[-1].arguments == ["-h", "a", "flush"]

    set_site(bench, refuse_root=True)
    assert bench.offer()[0].lasting is Lasting.FOR_GOOD


def test_a_site_cannot_undo_what_supervision_rests_on(bench, tmp_path):
    template = tmp_path / "site.j2"
    template.write_text('# @ job_name = {{ name }}\n# @ queue\n{% include "run.j2" %}')
    for settings, why in (
        ({"template": str(template)}, "restart = no"),
        ({"prologue": "# @ queue"}, "2 steps"),
    ):
        bench.restart(**settings)
        with pytest.raises(DriverError, match=why):
            bench.ask(lambda driver: driver.check())


SCRIPT = """# @ job_name = model
# @ shell = /bin/bash
#@ Class = normal
# @ initialdir = run
# @ output = $(job_name).$(jobid).$(stepid).out
# @ arguments = one \\
                two
# @ environment = COPY_ALL; MODE=fast
# @ restart = yes
# @ queue
echo "${BASH_VERSION:+bash} $* $MODE $LOADL_STEP_INITDIR $LOADL_STEP_ID"
"""


def test_an_existing_script_runs_unchanged(tmp_path, make_daemon):
    (tmp_path / "job.cmd").write_text(SCRIPT)
    (tmp_path / "run").mkdir()
    with daemon_for(SUITE, tmp_path, make_daemon) as (daemon, cluster):
        assert "restart = yes is ignored" in daemon.jobd("submit", "--script", "job.cmd").stderr
        [job] = daemon.all_ended()
        assert (job["name"], job["state"]) == ("model", "succeeded")
        assert (tmp_path / "run/model.101.0.out").read_text() == (
            f"bash one two fast {tmp_path}/run sched1.example.org.101.0\n"
        )
        assert "# @ class = normal\n" in cluster.entries()[0].script

        other = "# @ executable = /bin/echo\n# @ arguments = a 'b c'\n# @ queue\nexit 9\n"
        job = daemon.submit(script=other)
        assert daemon.ended(job)["state"] == "succeeded"
        assert daemon.logs(job) == "a b c\n"
