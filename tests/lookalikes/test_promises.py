"""A job is listed until it is gone, whatever happens to the daemon."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.clusters.slurm import Slurm
from tests.harness import LOCAL, alive, until
from tests.lookalikes.shell import GATED, Shell
from tests.python.support import reply_dropper


def test_a_cancelled_job_is_listed_until_it_is_gone(make_daemon):
    shell = Shell.of(make_daemon(backends={"here": LOCAL | {"kill_grace": "10m"}}).start())
    job = shell.sbatch(wrap=f"trap '' TERM; echo $$ >pid; {GATED}")
    pid = until(lambda: (shell.cwd / "pid").exists() and shell.read("pid"))
    shell.reach(job, "RUNNING")
    shell.run("scancel", job)

    for states in ((), ("-t", "R"), ("-t", "all")):
        assert shell.run("squeue", "-h", "-o", "%i %t", *states).stdout == f"{job} CG\n"
    assert shell.run("squeue", "-h", "-t", "CA,CD").stdout == ""
    assert shell.state(job) == "RUNNING"

    shell.open_gate()
    until(lambda: not shell.run("squeue", "-h").stdout)
    assert not alive(int(pid))
    assert shell.state(job) == "CANCELLED"


def test_scancel_takes_only_what_it_names(daemon, shell):
    tasks = shell.sbatch("-H", "-a", "0-5")
    other, named = shell.sbatch("-H"), shell.sbatch("-H", "-J", "x*")
    running = shell.sbatch("-J", "xy", wrap=f"trap 'touch heard' USR1; touch ready; {GATED}")
    until(lambda: (shell.cwd / "ready").exists())
    shell.reach(running, "RUNNING")

    def left():
        daemon.api("POST", "/v1/jobs/wait", {"select": {"state": ["cancelling"]}})
        return shell.run("squeue", "-h", "-S", "i", "-o", "%i").stdout.split()

    shell.run("scancel", f"{tasks}_0", f"{tasks}_[2-3],{other}_1")
    shell.run("scancel", "--name", "x*")
    shell.run("scancel", "--name", "xy,wrap")
    shell.run("scancel", "--partition", "unknown")
    shell.run("scancel", "--me", "", status=1)  # As from a variable that was never set.
    assert (
        shell.run("squeue", "-h", "-j", "").stdout
        == shell.run("sacct", "-n", "-j", "").stdout
        == ""
    )
    assert left() == [f"{tasks}_[1,4-5]", str(other), str(running)]
    assert shell.state(named) == "CANCELLED"
    shell.run("scancel", "--batch", "--signal=USR1", running)
    until(lambda: (shell.cwd / "heard").exists())
    shell.run("scancel", tasks)
    assert left() == [str(other), str(running)]
    shell.run("scancel", "--me", "-t", "pending")
    assert left() == [str(running)]


def test_nodes_are_named_by_range_and_with_or_without_their_domain(daemon, shell):
    far, near = shell.sbatch("-W"), shell.sbatch("-W")
    daemon.stop()
    with closing(sqlite3.connect(daemon.root / "state/jobd.db")) as database, database:
        database.execute("UPDATE attempts SET nodes = ? WHERE job = ?", ('["node2.east"]', far))
    daemon.start()
    for nodes, jobs in [("node[1-3]", [far]), ("node2.west", []), ("localhost", [near])]:
        listed = shell.run("squeue", "-h", "-t", "all", "-o", "%i", "-w", nodes).stdout
        assert listed.split() == [str(job) for job in jobs], nodes


def test_an_end_is_listed_for_a_while_however_long_ago_the_job_was_submitted(daemon, shell):
    old, long = shell.sbatch("-W"), shell.sbatch("-W")
    daemon.stop()
    shift = (
        "UPDATE jobs SET submitted_at = submitted_at - 2e5, ended_at = ended_at - ? WHERE id = ?"
    )
    with closing(sqlite3.connect(daemon.root / "state/jobd.db")) as database, database:
        database.executemany(shift, [(2e5 - 5, old), (0, long)])
        database.execute("UPDATE attempts SET ended_at = ended_at - 2e5 WHERE job = ?", (old,))
    daemon.start()
    assert shell.run("squeue", "-h", "-t", "all", "-o", "%i").stdout == f"{long}\n"
    at_noon = {"TZ": f"NOON{time.gmtime().tm_hour - 12:+}"}  # sacct begins at midnight.
    assert shell.run("sacct", "-nXP", "-o", "jobid", env=at_noon).stdout == f"{long}\n"
    assert shell.state(old) == "COMPLETED"
    assert shell.run("squeue", "-h", "-j", long).stdout == ""
    assert "Invalid job id" in shell.run("squeue", "-j", old, status=1).stderr


def test_a_job_that_has_the_sites_defaults_is_not_filtered_out(shell):
    job = shell.sbatch("-H")
    assert shell.run("squeue", "-ho%i", "-p", "batch", "-A", "lab").stdout == f"{job}\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_is_ridden_out(daemon, shell, end):
    doomed = shell.sbatch("-H")
    waiter = shell.spawn("sbatch", "--wait", "--parsable", "--wrap", f"{GATED}; exit 7")
    job = waiter.stdout.readline().strip()
    shell.reach(job, "RUNNING")
    getattr(daemon, end)()

    calls = [
        shell.spawn(*words.split())
        for words in (
            f"squeue -h -o %i -j {job}", f"sacct -nXP -o state -j {job}", f"scancel {doomed}",
            "sbatch --parsable --wrap true",
        )
    ]  # fmt: skip
    for call in calls:
        assert "still trying" in call.stderr.readline()
    daemon.start()
    assert [call.communicate()[0] for call in calls] == [f"{job}\n", "RUNNING\n", "", "3\n"]
    assert [call.returncode for call in calls] == [0] * 4
    shell.open_gate()
    waiter.communicate()
    assert waiter.returncode == 7
    assert [view["state"] for view in daemon.all_ended()] == ["cancelled", "failed", "succeeded"]


def test_a_lost_reply_makes_no_second_job(daemon, shell):
    with reply_dropper(daemon, 1, only="POST /v1/batches") as (socket, answered):
        done = shell.run("sbatch", "--wrap", "true", env={"JOBD_SOCKET": str(socket)})
    assert answered.count("POST /v1/batches") == 2
    assert done.stdout == "Submitted batch job 1\n"
    assert len(daemon.jobs()) == 1


def test_an_outage_never_looks_like_an_empty_queue(daemon, shell):
    job = shell.sbatch("-H")
    daemon.stop()
    env = {"JOBD_SLURM_PATIENCE": "0.1s"}
    for words in ("squeue", "sacct -X", f"scancel {job}", "sbatch --wrap true"):
        done = shell.run(*words.split(), env=env, status=1)
        assert "error: " in done.stderr
        assert "JOBID" not in done.stdout.upper()
    # These are how scripts ask whether a job is still there, with no look at the exit status.
    shell.run("sh", "-c", f"squeue -h -j {job} | grep -qw {job}", env=env)
    shell.run("sh", "-c", '[ "$(squeue -h --me | wc -l)" -gt 0 ]', env=env)
    assert shell.run("squeue", "-h", "-t", "CD", env=env, status=1).stdout == ""


def test_jobs_wait_in_jobd_and_are_listed_while_slurm_is_down(daemon_on, slurm):
    shell = Shell.of(daemon_on("slurm"))
    first = shell.sbatch(wrap=GATED)
    shell.reach(first, "RUNNING")
    slurm.stop_controller()
    second = shell.sbatch()
    listed = shell.run("squeue", "-h", "-S", "i", "-o", "%i %t").stdout
    assert listed == f"{first} R\n{second} PD\n"
    slurm.start_controller()
    shell.open_gate()
    shell.reach(f"{first},{second}", "COMPLETED\nCOMPLETED")


def test_jobs_past_a_queue_cap_are_taken_listed_and_run_once(make_daemon):
    with Slurm(accounting=True, settings={"AccountingStorageEnforce": "limits"}) as slurm:
        slurm.cap_queue(3)
        daemon = make_daemon(backends={"cluster": slurm.backend}).start()
        shell = Shell.of(daemon)
        jobs = [str(shell.sbatch(wrap=f"{GATED}; echo $SLURM_JOB_ID >>ran")) for _ in range(8)]
        until(lambda: "at most 3" in daemon.jobd("status", status=None).stdout)
        assert shell.run("squeue", "-h", "-S", "i", "-o", "%i").stdout.split() == jobs

        shell.open_gate()
        assert [view["state"] for view in daemon.all_ended()] == ["succeeded"] * 8
        assert sorted(shell.read("ran").split()) == jobs


def test_they_import_only_the_standard_library():
    code = (
        "import sys; had = {*sys.modules};"
        "import jobd.cli.slurm.main; from jobd.cli.slurm import sacct, sbatch, scancel, squeue;"
        "print({n.partition('.')[0] for n in {*sys.modules} - had} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'jobd'}\n"
