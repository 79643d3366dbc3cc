"""The three commands, and real Snakemake on top of them."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from jobd.workflows.jobscript import spec_of
from tests.clusters.servers import need
from tests.harness import asked, until
from tests.python.support import examples, gated, user_env

[COMMAND] = examples("workflows.md", "sh")


def script(body="true", **properties):
    return f"#!/bin/sh\n# properties = {json.dumps(properties)}\n{body}\n"


def run(daemon, command, *args, status=0):
    done = subprocess.run(
        [f"jobd-snakemake-{command}", *map(str, args)],
        env=user_env(daemon), cwd=daemon.root, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).strip()


def submit(daemon, body):
    (daemon.root / "job.sh").write_text(script(body, rule="r"))
    return run(daemon, "submit", "job.sh")


@contextmanager
def workflow(daemon, snakefile):
    """Runs it as the manual says. Leaving the block waits for its success."""
    need("snakemake", user_env(daemon)["PATH"])
    (daemon.root / "Snakefile").write_text(snakefile)
    log = daemon.root / "snakemake.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            ["sh", "-c", f"exec {COMMAND}"],
            env=user_env(daemon), cwd=daemon.root, stdout=output, stderr=output,
        )  # fmt: skip
    try:
        yield log
        assert process.wait(150) == 0, log.read_text()
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("threads", "resources", "expected"),
    [
        (4, {"mem_mb": 1000, "mem_mib": 954, "runtime": 90}, (4, "1000M", "90m")),
        ("<TBD>", {"mem_mb": "<TBD>", "runtime": "<TBD>", "jobd_queue": "<TBD>"}, (None,) * 3),
        (1, {"mem_mb": "<TBD>", "mem": "2 GB", "runtime": "2h"}, (1, "2 GB", "2h")),
        (0, {"mem_mb": 0, "runtime": None}, (None,) * 3),
    ],
)
def test_resources_come_from_the_properties(threads, resources, expected):
    spec = spec_of(script(threads=threads, resources=resources).encode())
    assert (spec.cpus, spec.memory, spec.time_limit, spec.queue) == (*expected, None)


def test_any_field_can_be_set_and_a_group_is_named():
    resources = {"jobd_native": "--qos=high '--comment=a b'", "jobd_keep": "true", "gpu": 2}
    spec = spec_of(script(groupid="g", resources=resources).encode())
    assert (spec.native, spec.keep, spec.gpus) == (("--qos=high", "--comment=a b"), True, 2)
    assert spec.labels == {"tool": "snakemake", "rule": "g"}


@pytest.mark.parametrize("extra", ["--qos=high --nice=5", "'--qos=high --nice=5'"])
def test_the_slurm_plugins_resources_are_passed_on(extra):
    resources = {
        "tasks": 4, "cpus_per_task": 3, "nodes": 2, "gpu": 1, "gpu_model": "a100",
        "slurm_partition": "big", "slurm_account": 1234, "slurm_extra": extra,
        "jobd_native": "--exclusive",
    }  # fmt: skip
    spec = spec_of(script(threads=1, resources=resources).encode())
    assert (spec.tasks, spec.cpus, spec.nodes, spec.gpus, spec.gpu_type) == (4, 3, 2, 1, "a100")
    assert (spec.queue, spec.account) == ("big", "1234")
    assert spec.native == ("--qos=high --nice=5", "--exclusive")


def test_slurm_gets_them(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    resources = {
        "tasks": 3, "slurm_partition": "batch", "slurm_account": "lab",
        "slurm_extra": "'--nice=5 --tmp=0 --mem-per-cpu 10'",
    }  # fmt: skip
    body = "echo $SLURM_NTASKS $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT $SLURM_MEM_PER_CPU"
    (daemon.root / "job.sh").write_text(script(body, rule="r", resources=resources))
    job = daemon.ended(run(daemon, "submit", "job.sh"))
    assert daemon.logs(job["id"]) == "3 batch lab 10\n", job["message"]


def test_status_and_bad_input(daemon):
    good, bad = submit(daemon, "true"), submit(daemon, "exit 1")
    daemon.all_ended()
    assert [run(daemon, "status", job) for job in (good, bad, 99)] == [
        "success", "failed", "failed",
    ]  # fmt: skip
    assert "usage:" in run(daemon, "cancel", "1-9", status=2)
    assert "No such file" in run(daemon, "submit", "missing.sh", status=1)
    for text, cause in (
        ("true\n", "no `# properties"),
        ("# properties = {oops\n", "not valid JSON"),
        (script(resources={"jobd_qeue": "a"}), "did you mean 'queue'"),
    ):
        (daemon.root / "bad.sh").write_text(text)
        assert cause in run(daemon, "submit", "bad.sh", status=1)


def test_cancel_waits_for_neither_the_job_nor_the_daemon(make_daemon):
    daemon = make_daemon(backends={"here": {"driver": "local", "kill_grace": "1h"}}).start()
    gate = daemon.root / "gate"
    stubborn = submit(daemon, f"trap '' TERM; echo ready; {gated(gate)}")
    other = submit(daemon, "sleep 600")
    until(lambda: daemon.logs(stubborn))
    run(daemon, "cancel", stubborn)
    assert daemon.show(stubborn)["state"] == "cancelling"
    gate.touch()

    daemon.stop()
    assert run(daemon, "status", other) == "running"
    run(daemon, "cancel", other, stubborn)
    assert daemon.start().ended(other)["state"] == "cancelled"
    assert run(daemon, "status", other) == "failed"


def test_the_manuals_workflow_finishes_on_slurm_while_the_daemon_is_killed(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    [snakefile] = examples("workflows.md", "snakemake")
    with workflow(daemon, snakefile) as log:
        until(lambda: "external jobid" in log.read_text(), what=log.read_text)
        until(lambda: daemon.show(1)["native_id"])
        daemon.kill()
        # The first job ends, and Snakemake asks about it, with no daemon there.
        until((daemon.root / "words.txt").exists, what=log.read_text)
        until(lambda: "no daemon answers" in log.read_text(), what=log.read_text)
        daemon.start()

    assert (daemon.root / "count.txt").read_text() == "3\n"
    words, count = daemon.jobs()
    assert [(job["state"], job["attempt"]) for job in (words, count)] == [("succeeded", 1)] * 2
    assert asked(words) == {"cpus": 2, "memory_bytes": 500 << 20, "time_limit_seconds": 300}
    assert words["policy"]["retries"] == 1
