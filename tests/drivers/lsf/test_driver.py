"""What is LSF's own, against the stand-in."""

import pytest
from msgspec.structs import replace

from jobd.conformance.queue import NODE, Fault, Stage
from jobd.drivers.contract import (
    Action,
    DriverError,
    Ending,
    Gone,
    Health,
    Management,
    PartlyRefused,
    Phase,
    Present,
    Stray,
    Task,
    Tracked,
    Unknown,
    Verb,
)
from jobd.drivers.rows import Rows
from jobd.wire.terms import Resources
from jobd.wire.views import Usage
from tests.drivers.lsf import test_conformance
from tests.drivers.simulated import (
    bench_for,
    commands_run,
    control,
    daemon_for,
    health_of,
    lose_sight_of,
)
from tests.harness import until

SUITE = test_conformance.TestLsf()


@pytest.fixture
def bench(tmp_path):
    with bench_for(SUITE, tmp_path) as bench:
        yield bench


def test_a_job_that_a_listing_leaves_out_is_asked_for_by_id(bench):
    with bench.cluster.paused():
        jobs = [bench.submit() for _ in range(3)]
        for job in jobs[:2]:
            with bench.changing(job) as entry:
                entry.extra["unlisted"] = True
        with bench.changing(jobs[2]) as entry:
            entry.name, entry.comment = entry.comment, "changed with bmod"
        attempts = bench.tracked(*jobs)
        _, again = commands_run(bench, lambda driver: driver.observe(attempts))
        assert again[-3:] == ["101", "102", "103"]
        assert [seen.phase for seen in bench.look(*jobs)] == [Phase.QUEUED] * 3


def test_an_end_proves_little_if_it_was_forced_or_the_host_is_silent(bench):
    job = bench.running()
    lose_sight_of(bench, job, reason="TERM_FORCE_ADMIN: job killed by root or LSF administrator")
    job.place = None
    [forced] = bench.look(job)
    assert (forced.outcome.ending, forced.node_down) == (Ending.CANCELLED, True)

    with bench.cluster.queue() as queue:
        queue.entries.clear()
    assert bench.look(job) == [Gone(native_id="101")]
    assert health_of(bench, NODE) is Health.UP
    for answering, health in ({NODE: False}, Health.DOWN), ({"another": True}, Health.UNKNOWN):
        bench.cluster.set_nodes(answering)
        assert health_of(bench, NODE) is health
    with bench.cluster.failing(Fault.DOWN, "bhosts"), pytest.raises(DriverError):
        health_of(bench, NODE)


def test_check_reads_the_rows_of_jobs_that_are_not_jobds(bench):
    with bench.cluster.paused():
        with bench.changing(bench.submit()) as entry:
            entry.name = entry.comment = "sent by hand"
        with bench.cluster.failing(Fault.GARBLED, "bjobs"), pytest.raises(DriverError, match="101"):
            bench.ask(lambda driver: driver.check())


def test_a_job_waits_while_bsub_sleeps_on_a_full_queue(tmp_path, make_daemon):
    with daemon_for(SUITE, tmp_path, make_daemon) as (daemon, cluster):
        with cluster.failing(Fault.FULL, "bsub"):
            job = daemon.submit("true")
            until(lambda: "threshold reached" in (daemon.show(job)["message"] or ""))
            assert not cluster.entries()
        assert daemon.ended(job)["state"] == "succeeded"
        assert len(cluster.entries()) == 1


def test_strays_are_reported_and_cancelled_together(bench):
    with bench.cluster.paused():
        kept, *lost = (bench.submit() for _ in range(3))
        strays = bench.listing(kept).strays
        assert strays == [Stray(job.attempt.token, 0, job.attempt.native_id) for job in lost]
        copies = [Tracked(0, s.token, 0, kept.attempt.uid, native_id=s.native_id) for s in strays]
        lines = commands_run(bench, lambda driver: driver.control(Action(Verb.CANCEL), copies))
        assert lines[1:] == [["bkill", "102", "103"]]


def test_one_jobs_refusal_spares_the_others(bench):
    with bench.cluster.paused():
        first, second = bench.submit(), bench.submit()
        with bench.changing(first) as entry:
            entry.extra["protected"] = True
        with pytest.raises(PartlyRefused) as refused:
            bench.cancel(first, second)
        assert refused.value.by_job == {first.attempt.job: "bkill: User permission denied"}
        assert bench.entry(second).cancelled
        with pytest.raises(PartlyRefused, match="no longer has"):
            control(bench, Verb.HOLD, second)


def test_the_controls_of_a_waiting_job(bench):
    with bench.cluster.paused():
        job = bench.submit()
        for hold, release in (Verb.HOLD, Verb.RELEASE), (Verb.SYSTEM_HOLD, Verb.SYSTEM_RELEASE):
            assert control(bench, hold, job) == ["bstop 101"]
            assert bench.becomes(Present, job).phase is Phase.BLOCKED
            assert control(bench, release, job) == ["bresume 101"]
        assert control(bench, Verb.PRIORITY, job, priority=7) == ["bmod -sp 57 101"]
        assert control(bench, Verb.FAVOR, job) == ["btop 101"]
        assert control(bench, Verb.UNFAVOR, job) == ["bbot 101"]
        assert control(bench, Verb.START, job, nodes=["a", "b"]) == ["brun -m a b 101"]
        change = Resources(cpus=2, memory=1 << 30, time_limit=61, queue="long", account="p")
        assert control(bench, Verb.MODIFY, job, resources=change, native={"We": "5"}) == [
            "bswitch long 101",
            "bmod -We 5 -P p -n 4 -M 1024MB -W 2 "
            "-R select[gpfs] rusage[tmp=5] span[ptile=2] rusage[mem=1024MB] 101",
        ]
        for verb, options, why in (
            (Verb.SUSPEND, {}, "only be held"),
            (Verb.START, {}, "hosts that are named"),
            (Verb.MODIFY, {"native": {"-J": "mine"}}, "cannot be used"),
        ):
            with pytest.raises(PartlyRefused, match=why):
                control(bench, verb, job, **options)


def test_the_controls_of_a_running_job(bench):
    job = bench.running()
    with pytest.raises(PartlyRefused, match="only be suspended"):
        control(bench, Verb.HOLD, job)
    assert control(bench, Verb.SUSPEND, job) == ["bstop 101"]
    assert control(bench, Verb.RELEASE, job) == []
    assert bench.becomes(Present, job).phase is Phase.SUSPENDED
    assert control(bench, Verb.SUSPEND, job) == []
    assert control(bench, Verb.RESUME, job) == ["bresume 101"]
    assert bench.entry(job).stage is Stage.RUNNING

    [attempt] = bench.tracked(job)
    reused = replace(attempt, job=99, token=f"{attempt.token}x")
    usage = bench.ask(lambda driver: driver.usage([attempt, reused]))
    assert usage == {attempt.job: Usage(1.5, 2, 3 << 20)}
    assert bench.ask(lambda driver: driver.details(attempt))["queue"] == "normal"

    assert control(bench, Verb.SIGNAL, job, signal="USR1") == ["bkill -s USR1 101"]
    bench.wait_for_end(job)
    assert bench.markers(job).exit.signal == 10


def test_hosts_and_queues(bench):
    def manage(task, *names, **options):
        return commands_run(bench, lambda driver: driver.manage(Management(task, names, **options)))

    assert bench.ask(lambda driver: driver.check()) == "IBM Spectrum LSF Standard 10.1.0.13"
    assert [queue.name for queue in bench.ask(lambda driver: driver.queues())] == ["normal"]
    drained = manage(Task.DRAIN_NODE, "a", "b", reason="new disk")
    assert drained == [["badmin", "hclose", "-C", "new disk", "a", "b"]]
    assert manage(Task.RESUME_NODE, "a") == [["badmin", "hopen", "a"]]
    assert manage(Task.DRAIN_QUEUE, "q") == [["badmin", "qinact", "q"]]
    assert manage(Task.RESUME_QUEUE, "q") == [["badmin", "qact", "q"]]
    for names in (), ("all",), ("-f",):
        with pytest.raises(DriverError, match="name"):
            manage(Task.DRAIN_NODE, *names)


SCRIPT = """#!/bin/bash
#BSUB -J "frames[2-6:4]"
#BSUB -q normal -n 2  # Two slots.
#BSUB -R "rusage[mem=100]"
#BSUB -o out.%I
#BSUB -e errors
#BSUB -r
cd "$LS_SUBCWD"
echo "${BASH_VERSION:+bash} $LSB_JOBINDEX $PWD"
echo "$LSB_JOBID" >&2
"""


def test_an_existing_script_runs_unchanged(tmp_path, make_daemon):
    (tmp_path / "job.lsf").write_text(SCRIPT)
    (tmp_path / "out.2").write_text("earlier\n")
    (tmp_path / "errors").mkdir()
    with daemon_for(SUITE, tmp_path, make_daemon) as (daemon, cluster):
        assert "#BSUB -r is ignored" in daemon.jobd("submit", "--script", "job.lsf").stderr
        jobs = daemon.all_ended()
        assert [(job["name"], job["index"], job["state"]) for job in jobs] == [
            ("frames", 2, "succeeded"),
            ("frames", 6, "succeeded"),
        ]
        assert (tmp_path / "out.2").read_text() == f"earlier\nbash 2 {tmp_path}\n"
        assert (tmp_path / "out.6").read_text() == f"bash 6 {tmp_path}\n"
        assert (tmp_path / "errors/101.err").read_text() == "101\n101\n"
        request = '#BSUB -q normal\n#BSUB -n 2\n#BSUB -R "rusage[mem=100]"\n'
        assert request in cluster.entries()[0].script

        refused = daemon.ended(daemon.submit("true", queue="nosuch"))
        assert refused["reason"] == "rejected"
        assert "No such queue" in refused["message"]


def test_a_running_job_with_neither_id_nor_mark_is_not_gone(bench):
    job = bench.running()
    [attempt] = bench.tracked(job)
    attempt = replace(attempt, handle=None, native_id=None)
    with bench.changing(job) as entry:
        entry.comment = "set by esub"
    listing = bench.ask(lambda driver: driver.observe([attempt]))
    assert isinstance(listing.observations[attempt.job], Unknown)

    # The last look must not turn a garbled answer into an end either.
    seen = {attempt.job: Gone()}
    with bench.cluster.failing(Fault.GARBLED, "bjobs"):
        bench.ask(lambda driver: driver.explain([attempt], seen, Rows()))
    assert isinstance(seen[attempt.job], Unknown)
