import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.clusters.servers import require
from tests.host.scratch_cgroup import cgroup  # noqa: F401
from tests.systemd.machine import ROOT, booted

LIBRARIES = Path(sysconfig.get_path("purelib"))
ACCOUNTS = """
groupadd -f research; groupadd -f hpc-admins
for name in ada bob gateway; do id $name || useradd -m -U $name; done
usermod -aG research ada
"""


def installed_for(requirements):
    """The entries of LIBRARIES that those packages need."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            package = distribution(requirement.name)
            yield from (file.parts[0] for file in package.files)
            yield from installed_for(package.requires or ())


@pytest.fixture(scope="session")
def opt(tmp_path_factory):
    """The machines' /opt: the wheel, and what it depends on, so that pip needs no network."""
    require("systemd", "systemctl", "unshare", "nsenter", "setpriv", "python3")
    folder = tmp_path_factory.mktemp("opt")
    folder.chmod(0o755)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (folder / "libraries").mkdir()
    packages = folder / f"jobd/lib/python3.{sys.version_info.minor}/site-packages"
    packages.mkdir(parents=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in set(installed_for(project["dependencies"])) - {"..", "__pycache__"}:
        (packages / name).symlink_to(f"/opt/libraries/{name}")
    return folder


@pytest.fixture
def machine(opt, cgroup, tmp_path):  # noqa: F811
    """Freshly booted, with the wheel installed and no service yet."""
    with booted(tmp_path, opt, LIBRARIES, cgroup) as machine:
        machine.run(ACCOUNTS)
        if (opt / "jobd/bin/jobd").exists():  # From an earlier test, which saves most of the time.
            machine.run("ln -s /opt/jobd/bin/jobd /usr/local/bin/jobd")
        else:
            machine.follow("Install")
        yield machine
