"""The executor, as real PSI/J finds and drives it."""

import subprocess
import sys
from datetime import timedelta

import pytest
from psij import (
    InvalidJobException,
    Job,
    JobAttributes,
    JobExecutor,
    JobExecutorConfig,
    JobSpec,
    JobState,
    ResourceSpecV1,
    SubmitException,
)

from tests.harness import asked, until
from tests.python.support import examples, gated, user_env

PATIENCE = timedelta(seconds=60)


def executor_for(daemon):
    config = JobExecutorConfig(work_directory=daemon.root / "psij")
    return JobExecutor.get_instance("jobd", url=str(daemon.socket), config=config)


def shell(line, custom=None, **fields):
    attributes = JobAttributes(custom_attributes=custom)
    return Job(JobSpec("sh", ["-c", line], attributes=attributes, **fields))


def test_the_manuals_example(daemon):
    [example] = [each for each in examples("workflows.md", "python") if "psij" in each]
    subprocess.run(
        [sys.executable, "-c", example], env=user_env(daemon), cwd=daemon.root, check=True
    )
    assert (daemon.root / "hello.txt").read_text() == "hello\n"


def test_a_spec_is_carried_over(daemon, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    executor, here = executor_for(daemon), daemon.root
    (here / "in").write_text("fed\n")
    line = 'echo "$PWD $GIVEN ${INHERITED-no}"; exit 3'
    resources = ResourceSpecV1(cpu_cores_per_process=2, memory=1 << 28)
    jobs = [
        shell(line, directory=here, environment={"GIVEN": 1}, resources=resources),
        shell(line, directory=here, inherit_environment=False),
        shell("cat", stdin_path=here / "in", stdout_path=here / "out"),
    ]
    for job in jobs:
        executor.submit(job)
    ends = [(status.state, status.exit_code) for status in (job.wait(PATIENCE) for job in jobs)]
    assert ends == [(JobState.FAILED, 3), (JobState.FAILED, 3), (JobState.COMPLETED, 0)]
    assert [daemon.logs(job.native_id) for job in jobs[:2]] == [f"{here} 1 yes\n", f"{here}  no\n"]
    assert (here / "out").read_text() == "fed\n"
    assert asked(daemon.show(1)) == {"cpus": 2, "memory_bytes": 1 << 28, "time_limit_seconds": 600}


def test_srun_starts_every_process_with_its_cores(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    job = shell(
        "echo $SLURM_PROCID $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SRUN_CPUS_PER_TASK",
        launcher="srun", resources=ResourceSpecV1(process_count=4, cpu_cores_per_process=2),
        directory=daemon.root, stdout_path=daemon.root / "out", environment=slurm.env,
    )  # fmt: skip
    executor_for(daemon).submit(job)
    assert job.wait(PATIENCE).state == JobState.COMPLETED
    lines = sorted((daemon.root / "out").read_text().splitlines())
    assert lines == [f"{rank} 4 2 2" for rank in range(4)]


def test_retries_and_restarts_are_hidden(daemon):
    executor, seen, gate = executor_for(daemon), [], daemon.root / "gate"
    executor.set_job_status_callback(lambda job, status: seen.append(status.state))
    job = shell(
        f"[ $JOBD_ATTEMPT = 2 ] || exit 1; {gated(gate)}",
        {"jobd.retries": 1, "jobd.retry_delay": "10ms"},
    )
    executor.submit(job)
    daemon.reach(job.native_id, attempt=2, state="running")
    daemon.kill()
    gate.touch()
    daemon.start()
    until(lambda: seen[-1].final)
    assert seen == [JobState.QUEUED, JobState.ACTIVE, JobState.COMPLETED]


def test_list_attach_and_cancel(daemon):
    first, second = executor_for(daemon), executor_for(daemon)
    daemon.submit("true", hold=True)
    job, twin, late, unknown = shell("sleep 600"), Job(), Job(), Job()
    first.submit(job)
    assert second.list() == [job.native_id]
    second.attach(unknown, "99")
    second.attach(twin, job.native_id)
    assert twin.wait(PATIENCE, JobState.ACTIVE).state == JobState.ACTIVE
    twin.cancel()
    assert [each.wait(PATIENCE).state for each in (job, twin)] == [JobState.CANCELED] * 2
    assert daemon.show(job.native_id)["state"] == "cancelled"
    assert second.list() == []
    second.attach(late, job.native_id)
    assert late.wait(PATIENCE).state == JobState.CANCELED
    assert unknown.wait(PATIENCE).message == "jobd has no job 99"


def test_a_refused_job_stays_new(daemon):
    executor = executor_for(daemon)
    for job, error, cause in (
        (Job(JobSpec()), InvalidJobException, "no executable"),
        (shell("true", {"jobd.qeue": "a"}), InvalidJobException, "did you mean 'queue'"),
        (shell("true", {"jobd.backend": "nowhere"}), InvalidJobException, "no backend"),
        (shell("true", {"jobd.cpus": 999}), SubmitException, "no backend can run"),
        (
            shell("true", resources=ResourceSpecV1(exclusive_node_use=True)),
            InvalidJobException,
            "jobd.native",
        ),
    ):
        with pytest.raises(error, match=cause):
            executor.submit(job)
        assert (job.status.state, job.executor) == (JobState.NEW, None)
    assert daemon.jobs() == []
