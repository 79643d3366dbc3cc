"""Existing scripts on a real Grid Engine, through a real daemon."""

from pathlib import Path

import pytest

from tests.harness import until

ARRAY = """#!/bin/sh
#$ -S /bin/bash
#$ -N render -cwd -t 10-30:20 -pe smp 2
#$ -o $JOB_NAME.$TASK_ID.txt -j y
echo "${BASH_VERSION:+bash} $JOB_NAME $NSLOTS $COLOUR"
echo $SGE_TASK_ID >&2
[ "$SGE_O_WORKDIR" = "$PWD" ]
#$ -v COLOUR=red
"""


@pytest.fixture
def daemon(gridengine, make_daemon):
    return make_daemon(backends={"cluster": gridengine.backend}).start()


def test_an_array_script_runs_as_qsub_would_run_it(daemon):
    (daemon.root / "render.10.txt").write_text("earlier\n")
    caller = {"PATH": "/usr/bin:/bin", "COLOUR": "blue", "NSLOTS": "99", "SGE_TASK_ID": "7"}
    daemon.submit(script=ARRAY, cwd=str(daemon.root), base_env=caller)

    assert [(job["name"], job["state"]) for job in daemon.all_ended()] == [
        ("render", "succeeded")
    ] * 2
    assert {path.name: path.read_text() for path in daemon.root.glob("render*")} == {
        "render.10.txt": "earlier\nbash render 2 red\n10\n",
        "render.30.txt": "bash render 2 red\n30\n",
    }


def test_output_goes_into_a_directory_or_into_one_log(daemon):
    (daemon.root / "sub/logs").mkdir(parents=True)
    talk = "\necho out; echo err >&2"
    job = daemon.submit(script=f"#$ -N n -wd sub -o logs -e logs/{talk}", cwd=str(daemon.root))
    merged = daemon.submit(script=f"#$ -j y{talk}")
    daemon.all_ended()

    number = daemon.show(job)["native_id"]
    files = {path.name: path.read_text() for path in (daemon.root / "sub/logs").iterdir()}
    assert files == {f"n.o{number}": "out\n", f"n.e{number}": "err\n"}
    assert (daemon.logs(job), daemon.logs(merged)) == ("out\n", "out\nerr\n")


def test_packing_is_invisible(daemon):
    show = {"command": ["sh", "-c", "echo $JOB_ID $SGE_TASK_ID $SGE_TASK_LAST $JOBD_SGE_SLOT"]}
    daemon.api("POST", "/v1/jobs", [show, show])
    first, second = daemon.all_ended()

    assert second["native_id"] == first["native_id"].replace(".1", ".2")
    for job in (first, second):
        assert daemon.logs(job["id"]) == f"{job['native_id']} undefined undefined\n"


def test_a_scripts_own_limits_warn_it_and_then_end_it(daemon):
    loop = "while :; do sleep 0.1; done"
    hard = daemon.submit(script=f"#$ -l h_rt=2\n{loop}")
    soft = daemon.submit(script=f"#$ -l s_rt=3\ntrap 'echo warned; exit 1' USR1\n{loop}")
    assert daemon.ended(hard)["reason"] == "time-limit"
    daemon.ended(soft)
    assert "warned" in daemon.logs(soft)


def test_a_qdel_from_outside_deletes_nothing(daemon, gridengine):
    running = daemon.submit("trap '' TERM; echo ready; sleep 600")
    held = daemon.submit("true", native=["-h"])
    until(lambda: daemon.logs(running))
    gridengine.run("qdel", daemon.reach(held, state="blocked")["native_id"])
    gridengine.run("qdel", daemon.show(running)["native_id"])
    for job in (running, held):
        view = daemon.ended(job)
        assert (view["state"], view["reason"]) == ("cancelled", "external")
        assert Path(view["workdir"]).is_dir()
