"""Everyday work from a desk, on a cluster that it reaches only by ssh."""

import json

from tests.harness import until
from tests.site import plan
from tests.site.desk import FAR_JOBS, Desk

SWEEP = (
    "--each", "rows", "--resume", "--input", "{line}.in", "--input", "shared",
    "--creates", "{line}.out", "--shell", "cat shared {line}.in >{line}.out; echo x >>shared",
)  # fmt: skip
SCRIPT = """#!/bin/sh
#SBATCH --job-name=scripted
echo "$SLURM_JOB_NAME $PWD" >said
"""
EXECUTOR = """
import getpass, jobd
with jobd.Executor() as pool:
    print(pool.submit(lambda: getpass.getuser()).result())
"""


def test_everyday_work(site):
    desk = Desk(site, backend={"setup": "export FROM_SETUP=there"})
    desk.far_sh("mkdir project")
    desk.sh("printf 'a\\nb\\nc\\n' >rows; for n in a b c shared; do echo $n >$n.in; done")
    desk.sh("mv shared.in shared")
    desk.path("job.sh").write_text(SCRIPT)
    daemon = desk.daemon.start()
    secret = daemon.env | {"DESK_SECRET": "stays-at-home"}

    sweep = desk.submit(*SWEEP, env=secret)
    report = 'echo "$USER $FROM_SETUP $GIVEN ${DESK_SECRET-none} $PWD"; echo n=1 >"$JOBD_ATTRS"'
    options = "--env", "GIVEN=yes", "--stdout", "logs/out", "--keep", "--shell", report
    plain = int(desk.submit(*options, env=secret))
    packed = int(desk.submit("--backend", "packed", *options, env=secret))
    scripted = desk.submit("--script", "job.sh", "--cwd", "~/project", "--creates", "said")
    moved = desk.submit("--input", "a.in", "--shell", "cat a.in; echo no luck >&2; [ $USER = ann ]")
    gathered = desk.submit("--backend", "here", "--after", sweep, "--shell", "cat ?.out >all")
    call = site.desk.spawn(plan.PYTHON, "-c", EXECUTOR, user="ann", env=daemon.env)

    assert daemon.jobd("logs", "-f", moved, status=None).stdout == "a\n"
    daemon.jobd("wait", sweep, plain, packed, scripted, gathered)
    assert desk.path("all").read_text().split() == ["shared", "a", "shared", "b", "shared", "c"]
    assert desk.path("shared").read_text() == "shared\n"
    assert desk.path("said").read_text() == "scripted /home/bob/project\n"
    assert call.communicate(timeout=120) == ("bob\n", "")
    for job in plain, packed:
        view = daemon.reach(job, attrs={"n": "1"})
        assert view["workdir"].startswith(FAR_JOBS)
        assert view["stdout"] == f"{view['workdir']}/logs/out"
        assert daemon.logs(job) == f"bob there yes none {view['workdir']}\n"
    daemon.jobd("fetch", plain, "logs/out", "--to", "fetched")
    assert desk.path("fetched/logs/out").read_text() == daemon.logs(plain)
    assert not [data for (data,) in daemon.sql("SELECT data FROM blobs") if b"at-home" in data]
    assert "3 done, 0 to run again" in daemon.jobd("submit", *SWEEP).stderr

    daemon.reach(moved, state="failed")
    assert "no luck" in daemon.jobd("failures", status=None).stdout
    assert "on hpc is left behind" in daemon.jobd("retry", moved, "--to", "here").stderr
    daemon.reach(moved, state="succeeded")
    assert daemon.logs(moved) == "a\n"
    refusal = daemon.request("POST", "/v1/jobs", {"command": ["true"], "group": "research"})[1]
    assert "it is remote" in json.loads(refusal)["error"]["message"]
    until(lambda: desk.status()["up"])
    assert desk.logins() == 1
