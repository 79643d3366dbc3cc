"""Which worker gets a job, and what becomes of the job when something happens to that worker."""

import pytest

from jobd.drivers.contract import Ending, Health, NodeSurvey, Outcome
from jobd.jobdirs.records import Cause, Exit, Staged, Stopped
from jobd.state.job import Files
from jobd.supervisor.common import messages
from jobd.wire import spec
from jobd.wire.terms import Policy, Resources
from jobd.wire.views import Usage
from tests.supervisor.crew_rig import CrewRig

PREEMPTIBLE = Policy(preemptible=True, grace=300)
KILLED = Exit(None, 15, Stopped.SIGNAL)


@pytest.fixture
def rig():
    return CrewRig()


def busy_worker(rig, **terms):
    """With two jobs that run, and one that waits there."""
    jobs = rig.submit(3, **terms)
    rig.boot(worker := rig.workers()[0])
    rig.begin(*jobs[:2])
    assert rig.worker_of(jobs[2]) == worker
    return worker, jobs


@pytest.mark.parametrize("more", [0, 5])
def test_work_does_not_sit_behind_one_worker_while_another_is_idle(rig, more):
    jobs = rig.submit(4 + more, limit=4)
    first, second = rig.workers()
    rig.boot(first)
    rig.begin(*jobs[:2])
    assert {*map(rig.worker_of, jobs[:4])} == {first}
    rig.boot(second)
    rig.run(2)
    assert [*map(rig.worker_of, jobs[:4])] == [first, first, second, second]


def test_a_large_job_gets_its_turn_among_small_ones():
    rig = CrewRig(most=1)
    small = rig.submit(50)
    rig.boot(*rig.workers())
    [large] = rig.submit(resources=Resources(cpus=2))
    assert (rig.state(large), rig.state(small[-1])) == ("queued", "waiting")


def test_an_urgent_job_goes_where_a_job_can_make_way_for_it():
    rig = CrewRig(most=2)
    [firm] = rig.submit(resources=Resources(cpus=2))
    [victim] = rig.submit(policy=PREEMPTIBLE, resources=Resources(cpus=2))
    rig.boot(*rig.workers())
    rig.begin(firm, victim)
    [urgent] = rig.submit(priority=5)
    rig.run()
    assert rig.worker_of(urgent) == rig.worker_of(victim) != rig.worker_of(firm)
    assert rig.state(victim) == "vacating"


def test_start_sends_a_job_past_full_queues_and_is_refused_with_no_worker():
    rig = CrewRig(most=1)
    jobs = rig.submit(20)
    request = rig.ask(spec.Start(), jobs[-1])
    rig.run()
    assert request.results[jobs[-1]].error.code == "refused"
    rig.boot(*rig.workers())
    request = rig.ask(spec.Start(), jobs[-1])
    rig.run()
    assert request.results[jobs[-1]].error is None
    assert rig.state(jobs[-1]) == "queued"


def test_a_copy_that_outlasts_its_worker_is_not_made_again(rig):
    [job] = rig.submit(files=Files.INPUTS)
    rig.boot(worker := rig.workers()[0])
    [copy] = rig.take(messages.Copy)
    rig.end(worker, Exit(0))
    rig.step(messages.Copied(copy, [Staged(None, [])]))
    rig.run()
    assert "waits for a worker" in rig.why(job)[1]
    rig.boot(successor := rig.workers()[0])
    assert rig.worker_of(job) == successor
    assert not rig.take(messages.Copy)


def test_jobs_that_were_staged_together_can_come_back_from_a_restart_in_two_lanes(rig):
    jobs = rig.submit(2, files=Files.INPUTS)
    rig.boot(*rig.workers())
    rig.ask(spec.Modify(priority=5), jobs[0])
    rig.reload()
    rig.run()
    [copy] = rig.take(messages.Copy)
    rig.step(messages.Copied(copy, [Staged(None, [])] * 2))
    rig.run()
    assert rig.state(jobs[1]) == "queued"


def test_a_job_goes_only_where_its_time_limit_fits(rig):
    [first] = rig.submit()
    rig.boot(old := rig.workers()[0])
    rig.complete(first)
    rig.tell(old, remaining=500)
    [long] = rig.submit(resources=Resources(time_limit=600.0))
    [short] = rig.submit(resources=Resources(time_limit=400.0))
    assert (rig.state(long), rig.worker_of(short)) == ("waiting", old)
    rig.boot(new := rig.workers()[1])
    assert rig.worker_of(long) == new


def test_near_its_limit_a_worker_gives_notice_to_those_that_can_use_it_and_closes(rig):
    [able], [unable] = rig.submit(policy=PREEMPTIBLE), rig.submit()
    rig.boot(worker := rig.workers()[0])
    rig.begin(able, unable)
    rig.tell(worker, remaining=290)
    assert (rig.state(able), rig.state(unable), rig.closed) == ("vacating", "running", [worker])
    rig.complete(able, code=75)
    assert rig.state(able) == "waiting"


@pytest.mark.parametrize("restarts", [False, True])
def test_silence_moves_what_has_not_started_and_confirms_nothing(rig, restarts):
    worker, (running, _, queued) = busy_worker(rig, policy=Policy(retries=1))
    del rig.speaking[worker]
    if restarts:
        rig.reload()
    rig.run(300, pace=5)
    assert (rig.state(running), rig.state(queued)) == ("running", "waiting")
    assert "has gone silent" in rig.row(running)["message"]
    assert (rig.row(queued)["number"], rig.row(queued)["retries_used"]) == (1, 0)
    rig.complete(running)
    assert rig.state(running) == "succeeded"


def test_jobs_say_at_once_that_their_workers_node_is_down():
    rig = CrewRig(most=1)
    worker, (running, _, queued) = busy_worker(rig)
    rig.survey = NodeSurvey(unlisted=Health.DOWN)
    rig.end(worker, None)
    rig.run(3)
    assert (rig.state(running), rig.state(queued)) == ("running", "waiting")
    assert rig.why(running)[0] == "backend-down"
    for job in (running, queued):
        assert f"worker, job {worker}," in rig.why(job)[1]
        assert "`jobd node dead" in rig.why(job)[1]


@pytest.mark.parametrize(("policy", "state"), [(Policy(), "failed"), (PREEMPTIBLE, "waiting")])
def test_a_job_that_is_cut_off_runs_again_only_if_it_may(rig, policy, state):
    worker, (job, *_) = busy_worker(rig, policy=policy)
    rig.leave_marker(job, KILLED)
    rig.end(worker, KILLED, Outcome(Ending.PREEMPTED))
    rig.run(100, pace=2)
    assert rig.state(job) == state
    assert f"its worker, job {worker}, ended" in rig.history(job, "state")[-1]


def test_a_jobs_own_limit_is_not_blamed_on_its_worker(rig):
    worker, (job, *_) = busy_worker(rig)
    rig.leave_marker(job, Exit(None, 15, Stopped.TIME_LIMIT))
    rig.end(worker, KILLED)
    rig.run(100, pace=2)
    assert rig.row(job)["reason"] == "time-limit"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_workers_last_report_is_awaited_for_as_long_as_a_cache_can_hide_it(rig, restarts):
    worker, (job, *_) = busy_worker(rig)
    rig.tell(worker, cache_time=10)
    rig.leave_marker(job, Exit(0))
    rig.end(worker, KILLED)
    if restarts:
        rig.reload()
    rig.run(5)
    rig.complete(job, cause=Cause.WORKER_ENDED)
    assert rig.state(job) == "failed"


def test_an_abandoned_workers_jobs_end_only_by_its_reports(rig):
    worker, (first, second, _) = busy_worker(rig)
    rig.ask(spec.Cancel(), worker)
    rig.ask(spec.Abandon(), worker)
    rig.reload()
    rig.run(100, pace=2)
    rig.complete(first)
    assert (rig.state(first), rig.state(second)) == ("succeeded", "running")
    assert "was abandoned" in rig.row(second)["message"]


def test_a_worker_that_runs_again_is_a_new_one(rig):
    worker, (running, _, queued) = busy_worker(rig)
    rig.ask(spec.Vacate(), worker)
    rig.run()
    assert rig.state(queued) == "waiting"
    rig.leave_marker(running, KILLED)
    rig.end(worker, Exit(75))
    rig.listed.pop(worker)
    rig.run(100, pace=2)
    rig.boot(worker)
    assert (rig.state(running), rig.worker_of(queued)) == ("failed", worker)


def test_a_job_settles_after_its_workers_record_has_expired(rig):
    worker, (job, *_) = busy_worker(rig)
    rig.leave_marker(job, KILLED)
    rig.tell(worker, cache_time=10)
    rig.end(worker, KILLED)
    assert rig.state(job) == "running"
    rig.database.execute("DELETE FROM jobs WHERE id = ?", (worker,))
    rig.reload()
    rig.run(100, pace=2)
    assert rig.state(job) == "failed"


def test_a_suspension_is_stored_with_the_report_of_it(rig):
    worker, (job, *_) = busy_worker(rig)
    token = rig.row(job)["token"]
    for is_suspended, state in ((True, "suspended"), (False, "running")):
        rig.tell(worker, suspended=[(job, token, is_suspended)])
        rig.reload()
        rig.run(3)
        assert rig.state(job) == state


def test_a_job_that_is_queued_in_a_worker_says_so(rig):
    worker, (*_, queued) = busy_worker(rig)
    assert rig.why(queued) == ("capacity", f"it waits for room in its worker, job {worker}")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("ending", "state", "reason"),
    [
        (Ending.OUT_OF_MEMORY, "failed", "out-of-memory"),
        (Ending.FAILED, "failed", "lost"),
        (Ending.TIME_LIMIT, "waiting", "preempted"),
        (Ending.CANCELLED, "waiting", "preempted"),
        (Ending.PREEMPTED, "waiting", "preempted"),
    ],
)
def test_a_rerun_is_free_only_if_the_job_cannot_have_ended_its_worker(
    rig, restarts, ending, state, reason
):
    worker, (job, *_) = busy_worker(rig, policy=PREEMPTIBLE)
    rig.tell(worker, cache_time=10)
    rig.end(worker, Exit(1), Outcome(ending))
    if restarts:
        rig.reload()
    rig.run(200, pace=4)
    query = "SELECT reason FROM attempts WHERE job = ? AND number = 1"
    assert (rig.state(job), *rig.database.execute(query, (job,)).fetchone()) == (state, reason)
    assert not [line for line in rig.history(job, "note") if "is gone from" in line]


def test_a_job_whose_workers_keep_being_signalled_waits_longer_each_time(rig):
    [job] = rig.submit(policy=PREEMPTIBLE)
    rig.boot(*rig.workers())
    sent_again_at_once = []
    for _ in range(5):
        rig.run(10)
        rig.begin(job)
        rig.complete(job, cause=Cause.WORKER_ENDED)
        rig.run(2)
        sent_again_at_once.append(rig.state(job) == "queued")
    assert (sent_again_at_once[0], sent_again_at_once[-1]) == (True, False)


def cut_off(rig, job, seconds):
    """Its worker is signalled, and nothing says why."""
    while rig.state(job) != "queued":
        for worker in rig.workers():
            if rig.state(worker) != "running":
                rig.boot(worker)
        rig.run(5, pace=5)
    rig.begin(job)
    rig.complete(job, cause=Cause.WORKER_ENDED, usage=Usage(wall_seconds=seconds))
    return rig.state(job)


@pytest.mark.parametrize(
    "runs", [[1] * 9, [1] * 5 + [600] + [1] * 9, [600] * 100], ids=["brief", "mixed", "long"]
)
def test_a_job_whose_workers_keep_being_signalled_fails_in_the_end(rig, runs):
    [job] = rig.submit(policy=PREEMPTIBLE)
    for seconds in runs[:-1]:
        assert cut_off(rig, job, seconds) != "failed"
    rig.reload()
    assert (cut_off(rig, job, runs[-1]), rig.row(job)["reason"]) == ("failed", "signal")
    assert "may be what ends them" in rig.row(job)["message"]


def test_a_worker_cannot_be_retried_on_a_workers_backend(rig):
    rig.submit()
    rig.end(worker := rig.workers()[0], Exit(1))
    request = rig.ask(spec.Retry(to="packed"), worker)
    assert "is a worker" in request.results[worker].error.message
