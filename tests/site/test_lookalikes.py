"""Slurm's look-alikes on a cluster whose nodes do not have the daemon's socket."""

from tests.site.desk import Desk

LOOK_ALIKES = 'export PATH="$(jobd slurm-commands):$PATH"'
CHAIN = """#!/bin/bash
#SBATCH --nodes=2
srun hostname | sort -u | wc -l
sbatch --parsable --dependency=afterok:$SLURM_JOB_ID --wrap 'echo $SLURM_JOB_ID; srun hostname'
"""


def test_a_job_on_a_node_submits_the_next(site):
    key = site.desk.sh("cat .ssh/id_ed25519", user="ann")
    site.login.sh("umask 077; mkdir .ssh; cat >.ssh/id_ed25519", user="ann", input=key)
    daemon = site.daemon("ann").start()
    daemon.submit("true", hold=True, array="1-50")  # So its ids are not a new cluster's.

    site.login.sh(f"{LOOK_ALIKES}; sbatch --wait", user="ann", env=daemon.env, input=CHAIN)

    assert daemon.logs(51) == "2\n52\n"
    view = daemon.ended(52)
    assert (view["state"], view["after"]) == ("succeeded", "51")
    assert (
        daemon.logs(52)
        == site.path("/home/ann/slurm-52.out").read_text()
        == f"52\n{view['host']}\n"
    )


def test_behind_ssh(site):
    desk = Desk(site)
    daemon = desk.daemon.start()
    wrap = "srun echo $SLURM_JOB_ID $USER; scancel $SLURM_JOB_ID 2>&1"
    for backend in ("hpc", "packed"):
        line = f"{LOOK_ALIKES}; JOBD_SLURM_BACKEND={backend} sbatch --parsable --wrap '{wrap}'"
        job = site.desk.sh(line, user="ann", env=daemon.env).strip()
        daemon.ended(job)
        said, refused = daemon.logs(job).splitlines()
        assert said == f"{job} bob"
        assert "look-alike is not on this node" in refused
