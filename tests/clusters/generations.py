"""The generations of Slurm that `.ci/prepare` installs, and the one that this run uses."""

import os
from pathlib import Path
from typing import NamedTuple

MACHINE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Generation(NamedTuple):
    name: str
    prefix: Path | None = None  # Where it is unpacked, unless it is the machine's own.

    def before(self, path: str) -> str:
        """That search path, with this generation's commands in front."""
        return f"{self.prefix}/usr/bin:{path}" if self.prefix else path

    def daemon(self, name: str) -> str:
        return f"{self.prefix}/usr/sbin/{name}" if self.prefix else name

    @property
    def slurmd(self) -> list[str]:
        """The command that runs a node's daemon in the foreground."""
        stepd = ["-d", self.daemon("slurmstepd")] if self.prefix else []
        return [self.daemon("slurmd"), "-D", *stepd]

    @property
    def settings(self) -> dict[str, str]:
        """What its configuration files must say."""
        if not self.prefix:
            return {}
        return {"PluginDir": ":".join(map(str, self.prefix.glob("usr/lib/*/slurm-wlm")))}


MACHINE = Generation("machine")  # Debian 12 has 22.05.
USUAL = Generation("24.11", Path("/opt/jobd-slurm-24.11"))
NEWEST = Generation("newest", Path("/opt/jobd-slurm-newest"))
GENERATIONS = {each.name: each for each in (MACHINE, USUAL, NEWEST)}


def _chosen() -> Generation:
    if not (name := os.environ.get("JOBD_TEST_SLURM")):
        # In CI a missing 24.11 must fail the tests, and not move them to another Slurm.
        return USUAL if USUAL.prefix.exists() or os.environ.get("CI") else MACHINE
    if name not in GENERATIONS:
        raise SystemExit(f"JOBD_TEST_SLURM must be one of {', '.join(GENERATIONS)}, not {name!r}")
    return GENERATIONS[name]


CHOSEN = _chosen()
