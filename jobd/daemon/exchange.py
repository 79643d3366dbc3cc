"""The folder through which a probe's job and this host try each other. `probe.sh` is both ends."""

import os
import subprocess
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple


class Lags(NamedTuple):
    """For how many seconds one end went on seeing what the other had changed."""

    names: int  # A file as missing.
    sizes: int  # A file's old size.


class OtherNodes(NamedTuple):
    reached: set[str]  # The hosts on which the job could run a command.
    sharing: set[str]  # Those that read a file of this host's, and wrote one for it.
    complaint: str


class Exchange:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._script = folder / "probe.sh"
        self._own_end: subprocess.Popen[bytes] | None = None
        for name in ("host", "node", "visitors"):
            (folder / name).mkdir(parents=True)
        self._script.write_bytes(files("jobd.daemon").joinpath("probe.sh").read_bytes())

    def command(self, nodes: int, bin_dir: str) -> list[str]:
        return ["sh", str(self._script), "node", str(nodes), bin_dir]

    def join(self) -> None:
        """Starts this host's end, unless it has been started."""
        self._own_end = self._own_end or subprocess.Popen(
            ["sh", self._script, "host"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It ends by killing its process group.
        )

    def release(self) -> None:
        """Lets the job end."""
        (self._folder / "host/go").touch()

    def close(self) -> None:
        if self._own_end is not None:
            self._own_end.communicate()

    def lags(self, end: Literal["host", "node"]) -> Lags | None:
        """None until that end has measured them."""
        if not (words := self._read(end, "lags").split()):
            return None
        # The last stale look falls up to one pause short of the cache's time.
        return Lags(*((int(hundredths) + 40) // 100 for hundredths in words))

    def other_nodes(self) -> OtherNodes:
        complaints = self._read("node", "complaints").strip().splitlines()
        return OtherNodes(
            reached=set(self._read("node", "reached").split()),
            sharing=set(os.listdir(self._folder / "visitors")),
            complaint=complaints[0] if complaints else "",
        )

    def _read(self, end: str, name: str) -> str:
        folder = self._folder / end
        return (folder / name).read_text(errors="replace") if name in os.listdir(folder) else ""
