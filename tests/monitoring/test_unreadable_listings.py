"""A Slurm that answers, but in a form that jobd does not know, as a later version might."""

import json
import shutil

from tests.harness import until
from tests.promises.rig import Gated

UP = 'jobd_backend_up{backend="cluster"}'


def test_the_backend_is_down_everywhere_until_they_can_be_read(slurm, make_daemon, tmp_path):
    commands, changed = tmp_path / "bin", tmp_path / "changed"
    commands.mkdir()
    for name in ("sbatch", "scancel", "scontrol", "sinfo"):
        (commands / name).symlink_to(shutil.which(name, path=slurm.env["PATH"]))
    # Another field takes the place of the exit code, so the answer is whole and the status 0.
    (commands / "squeue").write_text(f"""#!/bin/bash
        [ ! -e {changed} ] || SQUEUE_FORMAT2=${{SQUEUE_FORMAT2/exit_code/Partition}}
        exec {shutil.which("squeue", path=slurm.env["PATH"])} "$@"
    """)
    (commands / "squeue").chmod(0o755)
    daemon = make_daemon(backends={"cluster": slurm.backend | {"bin_dir": commands}}).start()
    job = Gated(daemon)
    daemon.reach(job.id, state="running")
    until(lambda: daemon.metrics()[UP] == 1)

    changed.touch()
    until(lambda: daemon.metrics()[UP] == 0)
    status = daemon.jobd("status", status=1).stdout
    assert "backend cluster: cannot understand squeue's row" in status
    assert "down" in status.splitlines()[-1].split()
    findings = json.loads(
        daemon.jobd("check", "--config", daemon.config, "--json", status=1).stdout
    )
    [failed] = [each for each in findings if not each["ok"]]
    assert failed["subject"] == "backend cluster"
    assert "cannot understand squeue's row" in failed["message"]
    job.finish()
    daemon.reach(job.id, state="finishing", reason="backend-down")
    assert daemon.metrics()[UP] == 0

    changed.unlink()
    assert (daemon.ended(job.id)["state"], len(job.runs)) == ("succeeded", 1)
    # A poll's second query can confirm the end, though its first could not be read.
    until(lambda: daemon.metrics()[UP] == 1)
    daemon.jobd("status")
