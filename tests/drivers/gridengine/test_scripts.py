"""Existing scripts on a real Grid Engine, through a real daemon."""

from pathlib import Path

import pytest

from tests.clusters.gridengine import PROGRAMS, SLOTS
from tests.harness import ApiError, until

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
    show = "echo $JOB_NAME $JOB_ID $SGE_TASK_ID $SGE_TASK_LAST $JOBD_SGE_SLOT"
    shells = {"1st one": show, "other": show, "idle": f"{PROGRAMS}/qdel $JOB_ID; sleep 600"}
    specs = [{"name": name, "command": ["sh", "-c", shell]} for name, shell in shells.items()]
    daemon.api("POST", "/v1/jobs", specs)
    first, second, idle = daemon.all_ended()

    assert second["native_id"] == first["native_id"].replace(".1", ".2")
    for job in (first, second):
        assert job["state"] == "succeeded"
        assert daemon.logs(job["id"]) == f"{job['name']} {job['native_id']} undefined undefined\n"
    assert idle["state"] != "succeeded"


def test_scripts_and_jobs_with_mail_have_their_own_names_in_the_queue(daemon, gridengine):
    specs = [
        *({"script": f"#$ -h -N {name}\ntrue"} for name in ("a", "b")),
        *({"name": name, "command": ["true"], "native": ["-h -m e"]} for name in ("1 é", "all")),
    ]
    for job in daemon.api("POST", "/v1/jobs", specs):
        assert daemon.reach(job["id"], state="blocked")["native_id"].isdigit()
    listed = gridengine.run("qstat").splitlines()[2:]
    assert sorted(line.split()[2] for line in listed) == ["_1__", "_all", "a", "b"]


def test_a_job_waits_for_a_name_wherever_that_job_is(daemon):
    first = daemon.submit(script="#$ -N prepare\ntouch ready", cwd=str(daemon.root), hold=True)
    second = daemon.submit(script="#$ -hold_jid prep*\n[ -e ready ]", cwd=str(daemon.root))
    daemon.ended(daemon.submit(script="#$ -hold_jid nosuch\ntrue"))
    daemon.act(first, "release")
    assert daemon.ended(second)["state"] == "succeeded"


def test_a_dry_run_asks_qsub_and_its_warning_is_kept(daemon, gridengine):
    with pytest.raises(ApiError, match="nosuch"):
        daemon.submit(script="#$ -P nosuch\ntrue", dry_run=True)
    with pytest.raises(ApiError, match="no suitable queues"):
        daemon.submit("true", cpus=SLOTS + 1, dry_run=True)
    too_wide = f"#$ -pe smp {SLOTS + 1}\ntrue"  # qsub accepts it.
    assert (
        "never start it" in daemon.jobd("submit", "--dry-run", "--script=-", input=too_wide).stderr
    )
    assert not gridengine.run("qstat")
    job = daemon.submit(script=too_wide)
    until(lambda: "no suitable queues" in str(daemon.history(job)))


def test_a_script_that_asks_for_notice_saves_its_work(daemon):
    saves = (
        "trap 'trap \"\" USR2; sleep 0.2; echo saved; exit 1' USR2; echo ready; sleep 600 & wait"
    )
    late = daemon.submit(script=f"#$ -notify -l h_rt=3\n{saves}")
    cancelled = daemon.submit(script=f"#$ -notify\n{saves}")
    until(lambda: daemon.logs(cancelled))
    daemon.act(cancelled, "cancel", keep=True)
    assert [job["reason"] for job in daemon.all_ended()] == ["time-limit", "requested"]
    assert [daemon.logs(job) for job in (late, cancelled)] == ["ready\nsaved\n"] * 2


def test_a_script_that_requeues_itself_gets_a_new_attempt(daemon):
    again = f"[ $RESTARTED = 1 ] || {{ {PROGRAMS}/qmod -rj $JOB_ID >/dev/null; sleep 600; }}"
    script = f"#$ -r y -o runs\necho $RESTARTED; {again}"
    job = daemon.ended(daemon.submit(script=script, cwd=str(daemon.root)))
    assert job["state"] == "succeeded", daemon.history(job["id"])
    assert (daemon.root / "runs").read_text() == "0\n1\n"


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
