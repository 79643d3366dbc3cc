"""Jobs that tell a test which processes serve them."""

from pathlib import Path
from typing import NamedTuple

from jobd.host import processes
from tests.harness import until

# It goes on until the file `go` appears in the daemon's root, or that has been removed.
WAIT = 'while [ ! -e "$ROOT/go" ] && [ -d "$ROOT" ]; do sleep 0.05; done'


class Inside(NamedTuple):
    job: int
    pid: int
    runner: int
    python: int  # The worker's.
    scratch: Path  # The worker's folder on its node.


def start(daemon, before=":", then=WAIT, env=None, **spec):
    """Returns once a job has run the shell text `before`."""
    text = f'{before}; echo $$ $PPID >"$ROOT/pids.$JOBD_ID.$JOBD_ATTEMPT"; {then}'
    job = daemon.submit(text, env={"ROOT": str(daemon.root), **(env or {})}, **spec)
    told = daemon.root / f"pids.{job}.1"
    pids = until(lambda: told.exists() and told.read_text(), what=lambda: daemon.show(job))
    pid, runner = map(int, pids.split())
    words = Path(f"/proc/{runner}/cmdline").read_text().split("\0")
    scratch = next(Path(word) for word in words if "/jobd-worker-" in word)
    return Inside(job, pid, runner, processes.find(runner).parent, scratch)


def let_go(daemon):
    (daemon.root / "go").touch()


def worker_of(daemon, job):
    return daemon.show(daemon.show(job)["worker"])
