"""The truth about a job that runs `witness`, whatever Slurm and jobd believe."""

from tests.harness import until
from tests.site.witness_job import is_held


class Witness:
    """A rank is given as its attempt and its host, such as `(1, "node2")`."""

    def __init__(self, notes, job):
        self._notes = notes / str(job)

    def __repr__(self):
        return f"<alive: {self.alive}, noted: {self._log()}>"

    @property
    def alive(self):
        """The ranks that exist now, even if they are killed and only stuck in I/O."""
        names = (lock.name.split(".") for lock in self._notes.glob("*.alive") if is_held(lock))
        return sorted((int(attempt), host) for attempt, host, *_ in names)

    def noted(self, event):
        """The ranks that noted `start`, `term`, `end`, `io-error`, `lost` or `overlap`."""
        return sorted((int(attempt), host) for attempt, host, what in self._log() if what == event)

    @property
    def unharmed(self):
        """No rank has lost its directory, or has started beside one of another attempt."""
        return not self.noted("lost") and not self.noted("overlap")

    def started(self, ranks=1, attempt=1):
        """Waits until that many ranks of the attempt have started, and returns their hosts."""
        hosts = lambda: [host for of, host in self.noted("start") if of == attempt]  # noqa: E731
        until(lambda: len(hosts()) >= ranks, what=lambda: f"{ranks} ranks to start in {self}")
        return hosts()

    def let_go(self):
        """Makes every rank exit, and those of later attempts too."""
        self._notes.mkdir(exist_ok=True)
        self._notes.chmod(0o777)
        (self._notes / "go").touch()

    def _log(self):
        log = self._notes / "log"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
