import pytest

from tests.places.sshd import Sshd


@pytest.fixture
def sshd():
    with Sshd() as server:
        yield server


@pytest.fixture
def make_remote_daemon(sshd, slurm, make_daemon):
    """Makes daemons, not yet started, whose backend `hpc` is the tests' Slurm behind `sshd`."""

    def make(backends=None, **keys):
        hpc = slurm.backend | {"ssh": "far"} | keys
        daemon = make_daemon(backends={"hpc": hpc, **(backends or {})})
        daemon.env["PATH"] = sshd.path
        return daemon

    return make
