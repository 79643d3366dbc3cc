"""Real submitit, with `cluster="jobd"`."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import pytest

from tests.harness import FINAL, LOCAL, Daemon, asked, until
from tests.python.support import examples, reply_dropper, user_env

if not (find_spec("submitit") or os.environ.get("CI")):  # In CI a skip would hide a fault.
    pytest.skip("these tests need submitit", allow_module_level=True)

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from tests.workflows import functions
from tests.workflows.functions import FirstIsLate, SavesLater, Stages, deaf, gated, where

cloudpickle.register_pickle_by_value(functions)  # A job cannot import the tests.


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Daemon(tmp_path_factory.mktemp("submitit"))) as daemon:
        yield daemon.start()


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """A job that it ends has time for a checkpoint, however busy the machine is."""
    backends = {"here": LOCAL | {"kill_grace": "1m"}}
    with closing(Daemon(tmp_path_factory.mktemp("patient"), backends=backends)) as daemon:
        yield daemon.start()


@pytest.fixture
def executor_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(daemon, folder="logs", max_num_timeout=3, python=None, **parameters):
        monkeypatch.setenv("JOBD_SOCKET", str(daemon.socket))
        executor = submitit.AutoExecutor(
            folder, "jobd", jobd_max_num_timeout=max_num_timeout, jobd_python=python
        )
        executor.update_parameters(**parameters)
        return executor

    return make


def state(job):
    return job.get_info()["State"]


def end_of(job):
    until(lambda: state(job) not in ("PENDING", "RUNNING", "COMPLETING"), what=job.get_info)
    return state(job)


def printed(job, text):
    """Only the first task makes checkpoints, so the others' progress says nothing."""
    first = job.task(0)
    until(lambda: text in (first.stdout() or ""), what=lambda: f"{job.stdout()}{job.stderr()}")


# A notice comes this long before the limit, so with a limit of 59 minutes it is due in a second.
NEAR_AN_HOUR = {"timeout_min": 600, "jobd_signal_delay_s": 59 * 60 - 1}


def reach_limit(daemon, job, limit="59m"):
    """Brings the limit forward for this attempt alone, so nothing depends on a quick start."""
    view = daemon.reach(job.job_id, state="running")
    daemon.api("POST", f"/v1/backends/{view['backend']}/drain", {})
    daemon.act(job.job_id, "modify", time_limit=limit)
    until(lambda: daemon.show(job.job_id)["state"] in ("waiting", *FINAL))
    if daemon.show(job.job_id)["state"] == "waiting":
        daemon.act(job.job_id, "modify", time_limit="10h")
    daemon.api("POST", f"/v1/backends/{view['backend']}/resume", {})


def python(daemon, code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=user_env(daemon) | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_examples(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = [each for each in examples("workflows.md", "python") if "submitit" in each]
    assert python(shared, "\n".join(mine)) == "5\n[1, 4, 9]\n499500\n"


def test_results_exceptions_and_output(shared, executor_on):
    def fail():
        print("to out")
        raise KeyError("no such thing")

    executor = executor_on(shared, "odd {id} 'a' $b/%j", jobd_setup=["export GREETING=hello"])
    good, bad = (
        executor.submit(lambda: (os.getcwd(), os.environ["GREETING"])),
        executor.submit(fail),
    )
    executor.update_parameters(stderr_to_stdout=True)
    merged, dead = executor.submit(fail), executor.submit(lambda: os.kill(os.getpid(), 9))

    assert (good.result(), good.exception()) == ((os.getcwd(), "hello"), None)
    assert [end_of(job) for job in (good, bad, merged, dead)] == ["COMPLETED", *["FAILED"] * 3]
    with pytest.raises(FailedJobError, match="no such thing"):
        bad.result()
    assert bad.paths.folder == Path.cwd() / "odd {id} 'a' $b" / bad.job_id
    assert "to out" in bad.stdout()
    assert bad.stdout() == shared.logs(bad.job_id)
    assert "KeyError" in bad.stderr()
    assert ("KeyError" in merged.stdout(), merged.stderr()) == (True, None)
    assert bad.submission().function.__name__ == "fail"
    with pytest.raises(UncompletedJobError, match="SIGKILL"):
        dead.result()


def test_another_clusters_job_is_no_dependency(shared, executor_on, tmp_path):
    foreign = submitit.SlurmJob(tmp_path, "1")
    with pytest.raises(ValueError, match="job 1 is another cluster's"):
        executor_on(shared, jobd_after=[foreign]).submit(int)


def test_parameters_reach_the_spec(shared, executor_on):
    first = executor_on(shared, jobd_hold=True).submit(int)
    job = executor_on(
        shared, name="fit", timeout_min=90, mem_gb=0.5, cpus_per_task=2, tasks_per_node=3,
        slurm_partition="ignored", jobd_priority=4, jobd_labels={"a": "b"}, jobd_after=[first],
        jobd_retries=2, jobd_signal_delay_s=30,
    ).submit(int)  # fmt: skip
    view = shared.show(job.job_id)
    assert asked(view) == {
        "cpus": 2, "tasks": 3, "nodes": 1, "memory_bytes": 512 << 20, "time_limit_seconds": 5400,
    }  # fmt: skip
    assert (view["name"], view["priority"], view["after"]) == ("fit", 4, first.job_id)
    assert (view["policy"]["retries"], view["policy"]["grace_seconds"]) == (2, 30)
    assert view["labels"].items() >= {"a": "b", "tool": "submitit"}.items()
    assert (shared.show(first.job_id)["state"], state(first)) == ("held", "PENDING")

    first.cancel()
    assert (end_of(first), end_of(job)) == ("CANCELLED", "FAILED")
    assert "which is cancelled" in str(job.exception())


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"jobd_qeue": "a"}, "no parameter 'qeue'; did you mean 'queue'"),
        ({"jobd_partition": "a"}, "jobd_queue names a partition"),
        ({"jobd_cpus": 2}, "use cpus_per_task"),
        ({"jobd_command": ["true"]}, "jobd_command cannot be set"),
        ({"jobd_array_parallelism": 0}, "array_parallelism: "),
        ({"timeout_min": -1}, "timeout_min: "),
        ({"jobd_setup": "module load x"}, "setup: "),
        ({"jobd_retries": "many"}, "retries: "),
        ({"folder": "logs/%A"}, "cannot have %A"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(shared, executor_on, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        executor_on(shared, **parameters)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [({"nodes": 2}, "2 nodes"), ({"gpus_per_node": 9}, "GPU"), ({"jobd_backend": "x"}, "'x'")],
)
def test_what_no_backend_can_do_leaves_nothing_behind(shared, executor_on, parameters, cause):
    before = len(shared.jobs())
    with pytest.raises(FailedSubmissionError, match=cause):
        executor_on(shared, **parameters).map_array(abs, [1, 2])
    assert (len(shared.jobs()), os.listdir("logs")) == (before, [])


def test_arrays_are_one_submission_and_one_query(shared, executor_on, monkeypatch, tmp_path):
    gate = tmp_path / "gate"
    with reply_dropper(shared, 1, "POST /v1/jobs/release") as (socket, requests):
        executor = executor_on(shared, jobd_array_parallelism=1)
        monkeypatch.setenv("JOBD_SOCKET", socket)
        with executor.batch():
            jobs = [executor.submit(gated, gate), executor.submit(where)]
        jobs += executor.map_array(pow, [2, 3], [5, 2])
        assert requests.count("POST /v1/batches") == 2
        shared.reach(jobs[0].job_id, state="running")
        shared.reach(jobs[1].job_id, reason="throttled")

        del requests[:]
        assert state(jobs[0]) == "RUNNING"
        assert all(job.get_info("cache") for job in jobs)
        assert len(requests) == 1
        gate.touch()
        _, told, *powers = [job.result() for job in jobs]
    assert powers == [32, 9]
    assert (told["cluster"], told["job_id"]) == ("jobd", jobs[1].job_id)
    assert (told["array_job_id"], told["array_task_id"]) == (jobs[0].job_id, "1")


def test_a_cancelled_job_can_go_on_from_its_checkpoint(patient, executor_on):
    job = executor_on(patient).submit(Stages(1))
    printed(job, "stage 0")
    job.cancel()
    assert end_of(job) == "CANCELLED"
    job.cancel()
    assert job.done()
    assert "cancelled through submitit" in str(job.exception())

    patient.act(job.job_id, "retry")
    until(lambda: job.state != "CANCELLED")
    assert job.result()["job_id"] == job.job_id


def test_a_checkpoint_comes_before_the_death_of_a_child_is_noticed(patient, executor_on):
    class Parent(Stages):
        def __call__(self):
            if not self.stage:
                subprocess.run(["sh", "-c", "echo waiting; exec sleep 600"], check=True)
            return self.stage

    job = executor_on(patient).submit(Parent(1))
    printed(job, "waiting")
    job.cancel()
    assert end_of(job) == "CANCELLED"
    assert job.submission().function.stage == 1


def test_a_forked_child_makes_no_checkpoint(shared, executor_on):
    class Forks(Stages):
        def __call__(self):
            if not (child := os.fork()):
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            return self.stage, os.waitpid(child, 0)[1]

    assert executor_on(shared).submit(Forks(1)).result() == (0, 0)


def lets_a_thread_finish_the_checkpoint(daemon, executor, gate):
    job = executor.submit(SavesLater(gate))
    printed(job, "stage 0")
    daemon.reach(job.job_id, state="running")
    daemon.act(job.job_id, "vacate")
    printed(job, "still saving")
    gate.touch()
    assert job.results()[0]["job_id"] == job.job_id
    assert "saved" in job.task(0).stdout()


def test_a_thread_may_finish_the_checkpoint(shared, executor_on, tmp_path):
    executor = executor_on(shared, tasks_per_node=2, **NEAR_AN_HOUR)
    lets_a_thread_finish_the_checkpoint(shared, executor, tmp_path / "gate")


def test_a_checkpoint_counts_though_a_thread_keeps_its_task_alive(shared, executor_on, tmp_path):
    job = executor_on(shared, **NEAR_AN_HOUR).submit(SavesLater(tmp_path / "never"))
    printed(job, "stage 0")
    shared.reach(job.job_id, state="running")
    shared.api("POST", "/v1/backends/here/drain", {})
    shared.act(job.job_id, "modify", time_limit="59m")
    printed(job, "still saving")
    workdir = Path(shared.show(job.job_id)["workdir"])
    until(lambda: not (workdir / ".submitit-unanswered").exists())
    shared.act(job.job_id, "vacate", grace="1s")
    shared.reach(job.job_id, state="waiting")
    shared.act(job.job_id, "modify", time_limit="10h")
    shared.api("POST", "/v1/backends/here/resume", {})
    assert job.result()["job_id"] == job.job_id


def test_an_exception_is_a_failure_whatever_the_exit_code(shared, executor_on):
    job = executor_on(shared).submit(lambda: (atexit.register(os._exit, 0), 1 / 0))
    assert end_of(job) == "FAILED"


def test_a_function_runs_where_jobs_dir_is_out_of_sight(shared, executor_on):
    executor = executor_on(shared, python=f"env JOBD_DIR=/absent {sys.executable}")
    assert executor.submit(abs, -1).result() == 1


def test_no_retries_means_none(shared, executor_on):
    job = executor_on(shared, jobd_retries=0).submit(Stages(0))
    assert shared.show(job.job_id)["policy"]["retries"] == 0


def test_the_pythons_options_reach_the_function(shared, executor_on):
    executor = executor_on(shared, python=f"{sys.executable} -O")
    assert executor.submit(lambda: sys.flags.optimize).result() == 1


def test_an_exception_is_no_end_while_a_retry_is_due(shared, executor_on):
    job = executor_on(shared, jobd_retries=1, jobd_retry_delay="1h").submit(lambda: 1 / 0)
    shared.reach(job.job_id, reason="back-off")
    assert job.paths.result_pickle.exists()
    assert not job.done(force_check=True)


def checkpoints_at_notice_and_limit(daemon, executor, tasks=1):
    job = executor.submit(Stages(2))
    printed(job, "stage 0")
    daemon.reach(job.job_id, state="running")
    daemon.act(job.job_id, "vacate")
    printed(job, "stage 1")
    reach_limit(daemon, job)
    results = job.results()
    assert [(each["job_id"], each["global_rank"]) for each in results] == [
        (job.job_id, rank) for rank in range(tasks)
    ]
    assert "this job is preempted" in job.stderr()
    assert "(2 remaining timeouts)" in job.stdout()
    return job, results


def test_a_checkpoint_is_taken_up_again(shared, executor_on):
    executor = executor_on(shared, tasks_per_node=2, **NEAR_AN_HOUR)
    job, results = checkpoints_at_notice_and_limit(shared, executor, tasks=2)
    assert [(each["local_rank"], each["num_tasks"]) for each in results] == [(0, 2), (1, 2)]
    assert "global_rank=1(2)" in job.task(1).stdout()
    assert "global_rank=1(2)" not in job.task(0).stdout()


def starts_afresh_on_an_early_notice(daemon, executor, gate):
    job = executor.submit(FirstIsLate(gate))
    printed(job, "waiting")
    until(lambda: "waiting" in (job.task(1).stdout() or ""), what=job.stdout)
    daemon.reach(job.job_id, state="running")
    daemon.act(job.job_id, "vacate")
    daemon.reach(job.job_id, attempt=2)
    gate.touch()
    assert job.results() == ["through"] * 2


def test_a_notice_before_the_first_task_listens_ends_them_all(shared, executor_on, tmp_path):
    executor = executor_on(shared, tasks_per_node=2, **NEAR_AN_HOUR)
    starts_afresh_on_an_early_notice(shared, executor, tmp_path / "gate")


def test_a_signal_before_the_first_task_listens_kills_nothing(shared, executor_on, tmp_path):
    job = executor_on(shared).submit(FirstIsLate(tmp_path / "gate"))
    printed(job, "waiting")
    shared.reach(job.job_id, state="running")
    shared.act(job.job_id, "signal", signal="USR2")
    until(lambda: "no checkpoint to make" in job.stderr(), what=job.stderr)
    (tmp_path / "gate").touch()
    assert (job.result(), shared.show(job.job_id)["attempt"]) == ("through", 1)


def test_a_first_task_that_dies_in_its_checkpoint_ends_them_all(shared, executor_on):
    class Fatal(Stages):
        def checkpoint(self):
            os.kill(os.getpid(), 9)

    job = executor_on(shared, tasks_per_node=2, **NEAR_AN_HOUR).submit(Fatal(1))
    printed(job, "stage 0")
    until(lambda: "stage 0" in (job.task(1).stdout() or ""), what=job.stdout)
    shared.reach(job.job_id, state="running")
    shared.act(job.job_id, "vacate")
    until(lambda: job.task(0).stdout().count("stage 0") == 2, what=job.stdout)
    job.cancel()


def test_time_limits_are_counted(shared, executor_on, tmp_path):
    executor = executor_on(shared, max_num_timeout=1, **NEAR_AN_HOUR)
    endless, plain = executor.submit(Stages(9)), executor.submit(gated, tmp_path / "never")
    printed(plain, "waiting")
    shared.reach(plain.job_id, state="running")
    shared.act(plain.job_id, "vacate")  # With no checkpoint, it begins again.
    until(lambda: plain.stdout().count("waiting") == 2)
    printed(endless, "stage 0")
    reach_limit(shared, endless)
    printed(endless, "stage 1")
    for job in (endless, plain):
        reach_limit(shared, job)
    assert "timed-out and not checkpointable" in str(plain.exception())
    assert "timed-out too many times" in str(endless.exception())
    for job in (endless, plain):
        view = shared.show(job.job_id)
        assert (view["state"], view["attempt"]) == ("failed", 2)
        assert view["message"] == "it reached its time limit, and was not requeued"


def test_a_job_that_never_answers_is_not_run_for_ever(shared, executor_on, tmp_path):
    jobs = [
        executor_on(shared, **NEAR_AN_HOUR).submit(deaf, tmp_path / "never"),
        executor_on(shared, **NEAR_AN_HOUR, jobd_setup=["echo waiting; sleep 600"]).submit(int),
    ]
    for job in jobs:
        printed(job, "waiting")
        shared.reach(job.job_id, state="running")
        shared.act(job.job_id, "modify", time_limit="59m")
        until(lambda job=job: any(shared.root.glob(f"jobs/**/{job.job_id}-*/.NEAR_LIMIT")))
    until((Path(shared.show(jobs[0].job_id)["workdir"]) / ".submitit-unanswered").exists)
    for job in jobs:
        shared.act(job.job_id, "vacate", grace="1s")
    for job in jobs:
        assert end_of(job) == "FAILED"
        assert "made no checkpoint in time" in job.get_info()["Message"]


def test_a_signal_from_its_owner_makes_a_checkpoint(shared, executor_on):
    job = executor_on(shared).submit(Stages(1))
    printed(job, "stage 0")
    shared.reach(job.job_id, state="running")
    shared.act(job.job_id, "signal", signal="USR2")
    assert job.result()["job_id"] == job.job_id


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_checkpoint_that_was_cut_off_does_no_harm(shared, executor_on, is_whole):
    job = executor_on(shared, jobd_hold=True).submit(Stages(1))
    draft = Path(f"{job.paths.submitted_pickle}.save_tmp")
    if is_whole:
        job.paths.submitted_pickle.rename(draft)
    else:
        draft.write_bytes(b"half")
    shared.act(job.job_id, "release")
    printed(job, "stage 0")
    shared.reach(job.job_id, state="running")
    shared.act(job.job_id, "vacate")
    assert job.result()["job_id"] == job.job_id


def test_an_outage_is_no_end_and_loses_no_work(make_daemon, executor_on, tmp_path):
    daemon = make_daemon().start()
    executor = executor_on(daemon)
    staged, short = executor.submit(Stages(1)), executor.submit(gated, tmp_path / "gate")
    printed(staged, "stage 0")
    printed(short, "waiting")
    until(lambda: state(staged) == "RUNNING")
    daemon.kill()
    assert (state(staged), staged.done(force_check=True)) == ("RUNNING", False)

    (tmp_path / "jobs.pkl").write_bytes(pickle.dumps([staged, short]))
    load = "import pickle; staged, short = pickle.load(open('jobs.pkl', 'rb'))\n"
    (tmp_path / "gate").touch()
    asks = "print(staged.state, staged.done(True), short.result())"
    assert python(daemon, load + asks).endswith("UNKNOWN False through\n")

    daemon.start().reach(staged.job_id, state="running")
    daemon.act(staged.job_id, "vacate")
    daemon.ended(short.job_id)
    # The job itself knows which daemon has it.
    asks = "print(staged.result()['job_id'], short.get_info()['State'])"
    assert python(daemon, load + asks, JOBD_SOCKET="absent.sock") == "1 COMPLETED\n"


def test_a_limit_with_no_notice_still_makes_a_checkpoint(patient, executor_on):
    # Such a job gets no notice, just as when the daemon is away.
    job = executor_on(patient, jobd_preemptible=False).submit(Stages(1))
    printed(job, "stage 0")
    reach_limit(patient, job, "1s")
    assert job.result()["job_id"] == job.job_id
    assert patient.show(job.job_id)["retries_used"] == 1


def test_another_daemons_job_of_the_same_id_is_left_alone(make_daemon, executor_on, tmp_path):
    daemon = make_daemon().start()
    old = executor_on(daemon, jobd_hold=True).submit(abs, -1)
    old.cancel()
    daemon.stop()
    daemon.settings |= {"state_dir": tmp_path / "state2", "jobs_dir": tmp_path / "jobs2"}
    daemon.start()
    with pytest.raises(FailedSubmissionError, match=r"1_submitted.pkl is left from another job"):
        executor_on(daemon).submit(abs, -2)
    assert daemon.ended(1)["state"] == "cancelled"
    assert old.submission().args == (-1,)

    new = executor_on(daemon, "other", jobd_hold=True).submit(int)
    stale = type(old)(old.paths.folder, new.job_id, socket=str(daemon.socket))
    stale.cancel()
    assert (state(stale), state(new)) == ("FORGOTTEN", "PENDING")
    expired = type(old)(old.paths.folder, "99", socket=str(daemon.socket))
    assert (state(expired), expired.done(), state(new)) == ("FORGOTTEN", True, "PENDING")


def test_a_backend_that_lacks_the_folder_is_refused(make_daemon, executor_on, tmp_path):
    (ssh := tmp_path / "bin/ssh").parent.mkdir()
    ssh.write_text("#!/bin/sh\nexit 255\n")
    ssh.chmod(0o755)
    daemon = make_daemon(backends={"hpc": {"driver": "slurm", "ssh": "stand-in"}})
    daemon.env["PATH"] = f"{ssh.parent}:{daemon.env['PATH']}"
    with pytest.raises(FailedSubmissionError, match="the remote backend hpc cannot see"):
        executor_on(daemon.start()).submit(int)
    assert (daemon.ended(1)["state"], os.listdir("logs")) == ("cancelled", [])


def test_submitits_own_clusters_are_unchanged(shared, executor_on, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    assert submitit.AutoExecutor.which() == "local"
    debug = submitit.AutoExecutor("logs", "debug")
    for name in ("account", "array_parallelism"):
        with pytest.warns(UserWarning, match=f"'slurm_{name}'"):
            debug.update_parameters(**{name: 1})
    with pytest.raises(NameError, match="'queue' need to be prefixed"):
        debug.update_parameters(queue="a")
    debug.update_parameters(jobd_queue="a")
    assert debug.submit(where).result()["cluster"] == "debug"
    code = "import submitit, sys; submitit.AutoExecutor('.'); print('jobd.client' in sys.modules)"
    assert python(shared, code) == "False\n"


def test_slurms_executor_keeps_its_environment_behind_the_look_alikes(
    shared, executor_on, monkeypatch, tmp_path
):
    def nested():
        executor = submitit.AutoExecutor("inner", "slurm")
        executor.update_parameters(slurm_use_srun=False)
        return executor.submit(where)

    (srun := tmp_path / "bin/srun").parent.mkdir()
    srun.touch(0o755)  # submitit only looks for it.
    commands = shared.jobd("slurm-commands").stdout.strip()
    monkeypatch.setenv("PATH", f"{commands}:{srun.parent}:{os.environ['PATH']}")
    inner = executor_on(shared).submit(nested).result()
    assert shared.ended(inner.job_id)["state"] == "succeeded"
    told = inner.result()
    assert (told["cluster"], told["job_id"]) == ("slurm", inner.job_id)


def test_on_slurm(slurm, make_daemon, executor_on, monkeypatch, tmp_path):
    def nested():
        inner = [submitit.AutoExecutor("inner", name) for name in ("slurm", "local")]
        jobs = [executor.submit(where) for executor in inner]
        while not all(job.paths.result_pickle.exists() for job in jobs):
            time.sleep(0.05)
        return where(), [(job.job_id, job.result()) for job in jobs]

    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    assert submitit.AutoExecutor.which() == "slurm"
    outer = executor_on(daemon).submit(nested)
    wrapped = f"env SLURM_WRAPPED=$word$SLURM_PROCID {sys.executable}"
    executor = executor_on(
        daemon, python=wrapped, tasks_per_node=2, cpus_per_task=3, **NEAR_AN_HOUR
    )
    executor.update_parameters(jobd_setup=["word=rank"])
    _, results = checkpoints_at_notice_and_limit(daemon, executor, tasks=2)
    assert [(each["SLURM_PROCID"], each["SLURM_CPUS_PER_TASK"]) for each in results] == [
        ("0", "3"), ("1", "3"),
    ]  # fmt: skip
    assert [each["SLURM_WRAPPED"] for each in results] == ["rank0", "rank1"]
    starts_afresh_on_an_early_notice(daemon, executor, tmp_path / "gate")
    lets_a_thread_finish_the_checkpoint(daemon, executor, tmp_path / "saving")

    own, inner = outer.result()
    assert (own["cluster"], own["job_id"], "SLURM_JOB_ID" in own) == ("jobd", outer.job_id, True)
    assert [told["cluster"] for _, told in inner] == ["slurm", "local"]
    assert all(told["job_id"] == job_id for job_id, told in inner)


@pytest.mark.soak
def test_in_workers(make_daemon, executor_on):
    packed = {"driver": "workers", "on": "here", "worker": {"cpus": 2}}
    daemon = make_daemon(backends={"packed": packed, "here": LOCAL}, default_backend="packed")
    job, _ = checkpoints_at_notice_and_limit(daemon.start(), executor_on(daemon, **NEAR_AN_HOUR))
    assert daemon.show(job.job_id)["backend"] == "packed"
