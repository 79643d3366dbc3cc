"""A job that misbehaves on cue, and what is said of jobs."""

from pathlib import Path

from tests.harness import alive, until

_SCRIPT = """
echo $$ >>"$NOTES/runs"
: >"$JOBD_WORKDIR/result"
{first}
: >"$NOTES/ready"
until [ -e "$NOTES/gate" ]; do
    [ -e "$JOBD_WORKDIR/result" ] || : >"$NOTES/lost"
    sleep 0.05
done
exit {code}
"""


class Witness:
    """It runs `first`, and then notes any loss of its directory until it is let go."""

    def __init__(self, daemon, first="", code=0, **spec):
        self._notes = daemon.root / f"witness-{len(daemon.jobs())}"
        self._notes.mkdir()
        (self._notes / "runs").touch()
        script = _SCRIPT.format(first=first, code=code)
        self.id = daemon.submit(script, env={"NOTES": str(self._notes)}, **spec)
        self.workdir = Path(daemon.show(self.id)["workdir"])

    @property
    def runs(self):
        return [int(pid) for pid in (self._notes / "runs").read_text().split()]

    @property
    def living(self):
        return any(map(alive, self.runs))

    @property
    def unharmed(self):
        return len(self.runs) == 1 and not (self._notes / "lost").exists()

    def ready(self):
        until((self._notes / "ready").exists)
        return self

    def let_go(self):
        (self._notes / "gate").touch()

    def finish(self):
        self.let_go()
        until(lambda: self.runs and not self.living)


def hear(daemon, job, words):
    """Waits until the job's history has these words."""
    said = lambda: " ".join(event["message"] or "" for event in daemon.history(job))  # noqa: E731
    until(lambda: words in said(), what=lambda: f"{words!r} in {said()!r}")
