"""What Slurm's own commands are given by a job that jobd calls 7, and Slurm 900."""

import subprocess
from importlib.resources import files

import pytest


@pytest.fixture
def given(tmp_path):
    def call(line):
        name, *words = line.split()
        (real := tmp_path / name).write_text('#!/bin/sh\necho "${0##*/}" "$@"\n')
        real.chmod(0o700)
        tool = files("jobd.jobdirs").joinpath("sh/slurm-tool.sh").read_text()
        env = {"PATH": str(tmp_path), "JOBD_SLURM_ID": "7", "JOBD_SLURM_JOB": "900"}
        argv = ["/bin/sh", "-c", tool, name, *words]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return call


@pytest.mark.parametrize(
    "line",
    [
        "srun -n 7 --jobid={} true",
        "srun -l --jobid {} true",
        "srun -n1 one a : --jobid={} other",
        "srun -n1 train --jobid=7 --jobid 8",
        "srun -l python train.py --jobid=8",
        "sbcast -j {} 7 8",
        "sbcast --jobid={}.0 a b",
        "sstat -j {}.batch",
        "sstat --jobs {}",
        "scontrol update JobId={} TimeLimit=7",
        "scontrol update StepId={}.0 TimeLimit=7",
        "scontrol show node 7th",
    ],
)
def test_only_the_jobs_own_id_is_changed(given, line):
    assert given(line.format(7)) == line.format(900)


@pytest.mark.parametrize(
    "line",
    [
        "srun --jobid 8 true",
        "sbcast -j8 a b",
        "scontrol requeue 7,8",
        "scontrol requeue 8_[1-3]",
        "scontrol hold 8_*",
        "scontrol update JobId=8+1 TimeLimit=1",
    ],
)
def test_any_other_id_is_refused(given, line):
    assert "is not this job's id" in given(line)
