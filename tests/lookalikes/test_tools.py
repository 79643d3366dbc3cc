"""Tools that speak Slurm, unchanged. Nextflow's and Galaxy's calls are replayed."""

import getpass
import re
import sys

import pytest

from tests.clusters.servers import need
from tests.harness import until
from tests.lookalikes.shell import GATED, Shell
from tests.python.support import examples

BACKENDS = pytest.mark.parametrize("kind", ["local", "workers"])
[DASK] = examples("slurm-commands.md", "python")
PARSL = """
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import SlurmProvider

provider = SlurmProvider(partition="normal", cmd_timeout=120)
executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)

@parsl.python_app
def where():
    import os
    return os.environ["SLURM_JOB_ID"]

with parsl.load(parsl.Config([executor])):
    job = where().result()
    print(job, provider.status([job])[0].state.name)
"""
PSIJ = """
from psij import Job, JobExecutor, JobSpec
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(queue_polling_interval=0.2, initial_queue_polling_delay=0)
job = Job(JobSpec(executable="/bin/sh", arguments=["-c", "exit 3"]))
JobExecutor.get_instance("slurm", config=config).submit(job)
status = job.wait()
print(job.native_id, status.state, status.exit_code)
"""


def jobs_have_ended_on(daemon, kind):
    views = daemon.all_ended()
    assert {view["backend"] for view in views} == {daemon.settings["default_backend"]}
    assert {bool(view["worker"]) for view in views if view["started_at"]} == {kind == "workers"}
    return views


@BACKENDS
def test_dask_jobqueue(kind, daemon_on):
    daemon = daemon_on(kind)
    shell = Shell.of(daemon)
    need("dask", shell.env["PATH"])
    on_loopback = {
        "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": repr(
            {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        ),
        "DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS": repr(["--host", "127.0.0.1", "--no-dashboard"]),
    }
    assert shell.run(sys.executable, "-c", DASK, env=on_loopback).stdout == "[0, 1, 4, 9]\n"

    views = jobs_have_ended_on(daemon, kind)
    assert [view["name"] for view in views] == ["dask-worker"] * 2
    started = [view["id"] for view in views if view["started_at"]]
    assert any("Registered to" in shell.read(f"logs/dask-worker-{job}.err") for job in started)


@BACKENDS
def test_parsl(kind, daemon_on):
    daemon = daemon_on(kind)
    shell = Shell.of(daemon)
    need("process_worker_pool.py", shell.env["PATH"])
    (shell.cwd / "flow.py").write_text(PARSL)
    assert shell.run(sys.executable, "flow.py").stdout == "1 RUNNING\n"
    assert [view["state"] for view in jobs_have_ended_on(daemon, kind)] == ["cancelled"]


class Nextflow:
    """The calls of its SlurmExecutor, as of 26.08, and the way that it reads their answers."""

    def __init__(self, shell):
        self.shell = shell

    def submit(self, name, body, array=None):
        work = self.shell.cwd / "work dir" / name
        work.mkdir(parents=True)
        log = "/dev/null" if array else '"' + f"{work}/.command.log".replace(" ", "\\ ") + '"'
        lines = [
            *([f"--array 0-{array - 1}"] if array else []), f"-J nf-{name}_(1)", f"-o {log}",
            "--no-requeue", "--signal B:USR2@30", "-c 2", "-t 00:10:00", "--mem 100M", "-p normal",
        ]  # fmt: skip
        header = "".join(f"#SBATCH {line}\n" for line in lines)
        (work / ".command.run").write_text(f"#!/bin/bash\n{header}NXF_CHDIR=.\n{body}\n")
        said = Shell(self.shell.env, work).run("sbatch", ".command.run").stdout
        return re.search(r"Submitted batch job (\d+)", said)[1], work

    def statuses(self, *more):
        more = more or ("-p", "normal", "-u", getpass.getuser())
        done = self.shell.run("squeue", "--noheader", "-o", "%i %t", "-t", "all", *more)
        return dict(line.split() for line in (done.stdout + done.stderr).splitlines())

    def sees(self, expected):
        until(lambda: expected.items() <= self.statuses().items(), what=self.statuses)


@BACKENDS
def test_nextflows_calls(kind, daemon_on):
    daemon = daemon_on(kind, kill_grace="1m")  # Its trap must have time on a busy machine.
    nextflow = Nextflow(Shell.of(daemon))
    good, work = nextflow.submit("good", "echo out; echo err >&2")
    bad, _ = nextflow.submit("bad", "exit 1")
    array, tasks = nextflow.submit("many", "touch task-$SLURM_ARRAY_TASK_ID", array=2)
    nextflow.sees({good: "CD", bad: "F", f"{array}_0": "CD", f"{array}_1": "CD"})
    assert (work / ".command.log").read_text() == "out\nerr\n"
    assert sorted(path.name for path in tasks.glob("task-*")) == ["task-0", "task-1"]

    trap = "trap 'printf 143 >.exitcode; exit 143' TERM INT USR2"
    stuck, work = nextflow.submit("stuck", f"{trap}; touch .command.begin; {GATED}", array=1)
    until((work / ".command.begin").exists)
    nextflow.sees({f"{stuck}_0": "R"})
    assert nextflow.statuses("--only-job-state") == nextflow.statuses()
    nextflow.shell.run("scancel", f"{stuck}_0", good)
    nextflow.sees({f"{stuck}_0": "CA", good: "CD"})
    assert (work / ".exitcode").read_text() == "143"
    jobs_have_ended_on(daemon, kind)


def test_galaxys_calls(shell):
    """Those of its command-line runner."""
    lines = f"#SBATCH -o {shell.cwd}/o\n#SBATCH -e {shell.cwd}/e\n#SBATCH -J g1_cat\n#SBATCH -t 1"
    (shell.cwd / "galaxy_1.sh").write_text(f"#!/bin/bash\n{lines}\n{GATED}\n")
    job = shell.run("sh", "-c", "sbatch galaxy_1.sh").stdout.split()[-1]
    until(lambda: shell.run("squeue", "-a", "-o", "%A %t").stdout == f"JOBID ST\n{job} R\n")
    shell.run("scancel", job)
    until(lambda: shell.run("squeue", "-a", "-o", "%A %t", "-j", job).stdout == "JOBID ST\n")
    why = shell.run("sacct", "-o", "JobIDRaw,State", "-P", "-n", "-j", job).stdout
    assert why == f"{job}|CANCELLED\n{job}.batch|CANCELLED\n"


@pytest.mark.parametrize("kind", ["local", "slurm"])
def test_psij_finds_an_exit_code_by_the_id_that_the_job_saw(kind, daemon_on):
    daemon = daemon_on(kind)
    daemon.submit("true", hold=True, array="1-50")  # So its ids are not a new cluster's.
    assert Shell.of(daemon).run(sys.executable, "-c", PSIJ).stdout == "51 FAILED 3\n"
