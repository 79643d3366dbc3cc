"""The command that the cases run: it notes each start, and exits when it is told to."""

import tempfile
from pathlib import Path

from jobd.conformance.cluster import until
from jobd.host import processes

# It also leaves once its folder has gone, so that an interrupted run strands nothing for good.
_SCRIPT = """
echo $$ >>"$1/starts"
until [ -s "$1/exit" ] || [ ! -d "$1" ]; do sleep 0.05; done
read -r code <"$1/exit"
exit "$code"
"""


class Payload:
    def __init__(self, parent: Path, *, stubborn: bool = False) -> None:
        """A stubborn one ignores every signal that asks it to stop."""
        self._folder = Path(tempfile.mkdtemp(prefix="payload-", dir=parent))
        (self._folder / "starts").touch()
        traps = "trap '' HUP INT TERM USR1 USR2" if stubborn else ""
        self.argv = ("sh", "-c", traps + _SCRIPT, "payload", str(self._folder))

    @property
    def starts(self) -> list[int]:
        """The process id of each."""
        return [int(pid) for pid in (self._folder / "starts").read_text().split()]

    @property
    def alive(self) -> bool:
        return any(process and process.alive for process in map(processes.find, self.starts))

    def wait_for_start(self) -> None:
        until(lambda: self.starts, "the job's command to start")

    def exit(self, code: int) -> None:
        (self._folder / "exit").write_text(f"{code}\n")
