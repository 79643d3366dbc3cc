"""What the daemon and a runner say to each other: JSON objects, one a line, each with a `kind`.

    To the runner                        From the runner
    run      an `Order`                  started     claim; not for a brief job
    recall   return what has not begun   finished    claim, exit, failed, killed, attrs
    cancel   recalls too                 returned    it was not touched
    look     for `.VACATE`               lost        someone else has the claim
    suspend, resume                      suspension  suspended; also to a later daemon
    signal   number                      status      usage, details
    limit    seconds                     hello       pid, start; see `activation`
    status   asks for one

All but `recall` name their attempt by `job` and `token`. The daemon may be upgraded under a running
runner. Each side skips kinds and fields that it does not know, so adding some is safe. Any other
change needs a new `VERSION`. Standard library only, since runners import it.
"""

from typing import Any, NotRequired, TypedDict

VERSION = 1

# A job that ends within this many seconds is brief. Its start is not worth a message, and other
# orders may wait behind it. Once it has run for longer, the runner returns them.
BRIEF = 0.02

Key = tuple[int, str]  # An attempt's job id and token.
News = dict[str, Any]  # Any message from a runner.

# Inside a worker, runners and jobs carry its token in this variable and inherit its lock. So
# whatever shows that the worker is gone shows it of them too.
WORKER_TOKEN, WORKER_LOCK = "JOBD_WORKER_TOKEN", 9
WORKER_SIZE = "JOBD_WORKER_SIZE"  # This tells a worker what its own job was granted, as JSON.


class Order(TypedDict):
    kind: str
    job: int
    token: str
    dir: str
    attrs: str
    argv: tuple[str, ...]
    cwd: str
    stdout: str
    stderr: str
    truncate: bool
    makes_folders: NotRequired[bool]
    umask: NotRequired[int]
    limits: NotRequired[dict[str, int]]  # Soft ones. -1 is unlimited.
    base_env: NotRequired[dict[str, str]]  # Left out when it is that of the order before.
    env: dict[str, str]
    cpus: int
    memory: int  # Zero for no limit.
    devices: tuple[str, ...]
    cores: NotRequired[tuple[int, ...]]  # It may run on these alone.
    time_limit: float | None
    kill_grace: float
    notice_signal: int | None
    in_worker: NotRequired[bool]  # Only such an order has the two below.
    eviction_grace: NotRequired[float | None]  # None unless it is preemptible.
    tmpdir: NotRequired[str]  # The runner makes it, and removes it if the job leaves it empty.


class Lines:
    """Cuts a stream into messages."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        *whole, self._rest = (self._rest + data).split(b"\n")
        return whole
