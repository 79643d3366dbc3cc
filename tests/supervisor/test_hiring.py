"""Workers come and go with demand."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from jobd.config import Limits
from jobd.drivers.contract import Lasting, Phase, Present, Refused
from jobd.jobdirs.records import Exit
from jobd.state.job import After
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.sending.placement import Placement
from jobd.wire import management, spec
from jobd.wire.terms import Resources
from tests.supervisor.crew_rig import SIZE, CrewRig
from tests.supervisor.rig import CALLER, RUNNING, USUAL

ANOTHER_OWNERS = Resources(group=7)


@pytest.fixture
def rig():
    return CrewRig()


def test_few_workers_wait_at_once_and_no_more_than_the_most_are_made(rig):
    jobs = rig.submit(50)
    rig.run(5)
    assert len(rig.workers()) == 2
    assert f"job {rig.workers()[0]} is queued" in rig.why(jobs[0])[1]
    rig.boot(*rig.workers())
    rig.boot(rig.workers()[-1])
    rig.reload()
    rig.run(5)
    assert len(rig.workers()) == 3
    assert "are full" in rig.why(jobs[-1])[1]


def test_no_worker_is_made_for_jobs_that_cannot_start(rig):
    held = rig.submit(5, hold=True)
    rig.submit(5, after=After(success=f"{held[0]}"))
    rig.order(management.Drain(), "packed")
    rig.run(5)
    assert not rig.hires


def test_lanes_that_share_a_throttle_are_counted_once(rig):
    specs = [
        Admitted(
            user="ann", backend="packed", description="d", resources=Resources(), policy=USUAL,
            priority=priority, indices=range(9), max_running=2,
        )
        for priority in range(3)
    ]  # fmt: skip
    rig.step(Add(CALLER, specs, {"d": "{}"}, {}))
    rig.run(5)
    assert len(rig.workers()) == 1


def test_a_worker_does_not_take_the_place_of_its_users_one_active_job(rig):
    rig.reload(limits=Limits(max_active_per_user=1))
    first, second = rig.submit(2)
    rig.run(5)
    [worker] = rig.workers()
    rig.boot(worker)
    assert (rig.worker_of(first), rig.state(second)) == (worker, "waiting")


def test_queued_workers_are_cancelled_when_the_work_is_done_and_then_nothing_is_due(rig):
    jobs = rig.submit(4)
    first, second = rig.workers()
    rig.boot(first)
    rig.complete(*jobs)
    rig.run(5)
    assert rig.state(second) == "cancelled"
    rig.end(first, Exit(0))
    rig.run(5)
    crew, timers = rig.core.backends["packed"].crew, rig.core.books.timers
    assert not (crew.roster.workers)
    assert crew not in timers
    assert (crew.roster, 1000) not in timers


def test_jobs_on_a_drained_backend_keep_no_timer_going(rig):
    rig.submit(4)
    rig.order(management.Drain(), "packed")
    rig.run(10)
    assert not rig.workers()
    assert rig.core.backends["packed"].crew not in rig.core.books.timers
    rig.order(management.ResumeBackend(), "packed")
    rig.run()
    assert len(rig.workers()) == 2


def test_a_restart_keeps_the_queued_worker_while_the_running_one_has_yet_to_speak(rig):
    rig.submit(4)
    first, second = rig.workers()
    rig.boot(first)
    del rig.speaking[first]
    rig.reload()
    rig.run(10)
    assert rig.workers() == [first, second]


def test_refusals_pause_the_backend_for_longer_and_longer(rig):
    rig.refusal = "no such account"
    [job] = rig.submit()
    rig.run(20)
    pauses = [later - earlier for earlier, later in pairwise(rig.hires)]
    assert pauses == sorted(pauses)
    assert len(pauses) == 4
    assert rig.why(job) == (
        "back-off",
        "workers have failed to start, so jobd pauses: no such account",
    )


@pytest.mark.parametrize("lasting", [Lasting.FOR_GOOD, Lasting.FOR_NOW])
def test_a_job_gives_the_batch_systems_refusal_of_its_workers(rig, lasting):
    rig.answer = Refused("sbatch: error: QOSMaxWallDurationPerJobLimit", lasting)
    [job] = rig.submit()
    rig.run(11)
    reason, message = rig.why(job)
    assert reason == "back-off"
    assert "QOSMaxWallDurationPerJobLimit" in message


def test_a_job_says_why_its_worker_is_parked(rig):
    [job] = rig.submit()
    rig.listed[rig.workers()[0]] = Present(Phase.BLOCKED, why="Eqw: cannot chdir")
    rig.run(3)
    assert "is blocked (Eqw: cannot chdir)" in rig.why(job)[1]


def test_a_worker_that_leaves_without_a_word_has_failed(rig):
    [job] = rig.submit()
    rig.end(rig.workers()[0], Exit(0))
    assert "it left without a word" in rig.why(job)[1]


def test_a_worker_that_could_start_no_runner_has_failed():
    rig = CrewRig(most=1)
    [job] = rig.submit()
    [worker] = rig.workers()
    rig.boot(worker)
    del rig.speaking[worker]
    rig.tell(worker, trouble="cannot start a runner")
    rig.run()
    assert rig.why(job) == ("back-off", f"its worker, job {worker}, cannot start a runner")
    rig.end(worker, Exit(0))
    assert f"jobd pauses: job {worker}: it cannot start a runner" in rig.why(job)[1]


def test_a_worker_that_is_at_work_does_not_hide_that_new_ones_fail(rig):
    [job] = rig.submit()
    rig.boot(rig.workers()[0])
    rig.begin(job)
    rig.refusal = "no such account"
    rig.submit(20)
    rig.run(30)
    assert len(rig.hires) < 8


def test_a_worker_that_starts_a_job_ends_the_pause(rig):
    rig.refusal = "no such account"
    jobs = rig.submit(20)
    rig.refusal = None
    rig.run(5)
    [worker] = rig.workers()
    rig.boot(worker)
    rig.begin(jobs[0])
    assert len(rig.workers()) == 3


def test_an_owner_with_no_worker_gets_one_from_the_owner_who_has_them_all():
    rig = CrewRig(most=2)
    rig.submit(50)
    rig.boot(*rig.workers())
    rig.submit(5, resources=ANOTHER_OWNERS)
    [closed] = rig.closed
    rig.end(closed, Exit(0))
    owners = [rig.core.books.jobs[each].resources.group for each in rig.workers()]
    assert owners == [None, 7]


def test_owners_take_turns_at_the_only_worker():
    rig = CrewRig(most=1)
    rig.submit(50)
    rig.boot(*rig.workers())
    [job] = rig.submit(resources=ANOTHER_OWNERS)
    assert "max_workers" in rig.why(job)[1]
    rig.run(610, pace=10)
    rig.end(*rig.closed, Exit(0))
    rig.boot(*rig.workers())
    assert rig.state(job) == "queued"


def test_a_job_that_has_outgrown_the_workers_goes_to_the_driver_to_be_refused(rig):
    [job] = rig.submit(resources=Resources(time_limit=800.0), hold=True)
    rig.terms = replace(rig.terms, size=replace(SIZE, time_limit=850.0))
    rig.reload()
    rig.ask(spec.Release(), job)
    rig.run()
    assert [(each.jobs, each.worker) for each in rig.parcels] == [([(job, 1)], None)]
    assert not rig.hires


def test_a_step_looks_at_no_more_lanes_when_ten_times_as_many_wait(monkeypatch):
    def looks_with(lanes):
        rig, looks, room = CrewRig(most=1), [], Placement.room
        specs = [
            Admitted(
                user="ann", backend="packed", description="d", policy=USUAL,
                resources=Resources(memory=1 + number),
            )
            for number in range(lanes)
        ]  # fmt: skip
        rig.step(Add(CALLER, specs, {"d": "{}"}, {}))
        rig.run()
        rig.boot(*rig.workers())
        with monkeypatch.context() as patch:
            patch.setattr(Placement, "room", lambda *given: looks.append(1) or room(*given))
            rig.complete(1)
        return len(looks), rig.core.books.counts["packed", "queued"]

    assert looks_with(200) == looks_with(2000)


def test_workers_that_are_always_too_late_for_a_job_pause_the_backend(rig):
    [job] = rig.submit(resources=Resources(time_limit=899.0))
    [worker] = rig.workers()
    rig.listed[worker], rig.speaking[worker] = RUNNING, rig.time + 850
    rig.run(2)
    reason, why = rig.why(job)
    assert (reason, "ask for less time" in why) == ("back-off", True)


def test_a_wide_job_gets_a_new_worker_when_the_free_cpus_are_in_pieces(rig):
    jobs = rig.submit(4)
    rig.boot(*rig.workers())
    rig.run(3)
    rig.begin(*jobs)
    rig.complete(*{rig.worker_of(job): job for job in jobs}.values())
    [wide] = rig.submit(resources=Resources(cpus=2))
    rig.run(5)
    *_, third = workers = rig.workers()
    assert len(workers) == 3
    rig.boot(third)
    rig.run(3)
    assert rig.worker_of(wide) == third
