"""A `jobs_dir` on sshfs, which has no named pipes, and hard links only by choice."""

import json
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.clusters.servers import require
from tests.harness import until

SFTP_SERVER = "/usr/lib/openssh/sftp-server"


@pytest.fixture
def mount_sshfs(host, tmp_path):
    """Its two ends talk over a pair of sockets, with no ssh in between."""
    require("sshfs mount", "sshfs", SFTP_SERVER)
    with ExitStack() as stack:

        def mount(path, options):
            for folder in (path, tmp_path / "export"):
                folder.mkdir()
            client = [*host.enter, "sshfs", "-f", "-o", options, f":{tmp_path}/export", path]
            for command, end in zip(([SFTP_SERVER], client), socket.socketpair(), strict=True):
                with end:
                    process = stack.enter_context(subprocess.Popen(command, stdin=end, stdout=end))
                stack.callback(process.kill)
            until(lambda: host.is_mounted(path, "fuse"))

        yield mount


@pytest.mark.parametrize("links", [True, False])
def test_the_check_names_what_it_lacks_and_probes_nothing(
    host, mount_sshfs, make_daemon, slurm, tmp_path, links
):
    daemon = make_daemon(backends={"cluster": slurm.backend})
    daemon.program = [*host.enter, *daemon.program]
    mount_sshfs(daemon.settings["jobs_dir"], "passive" if links else "passive,disable_hardlink")
    daemon.write_config()

    done = daemon.jobd("check", "--config", daemon.config, "--probe", "--json", status=1)

    [failed] = [each for each in json.loads(done.stdout) if not each["ok"]]
    assert failed["subject"] == "jobs_dir"
    assert "no named pipes" in failed["message"]
    assert ("no hard links" in failed["message"]) != links
    assert "job on cluster" not in done.stdout
    assert list((tmp_path / "export").iterdir()) == []
