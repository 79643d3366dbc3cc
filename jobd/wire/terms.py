"""The terms on which a job runs: what its spec asks, in bytes and seconds."""

from typing import NamedTuple

from msgspec import Struct

from jobd.wire.states import Reason


class Resources(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a spec asks of a backend. One owner's jobs with equal resources can share an array."""

    cpus: int | None = None  # For each node, as are memory and gpus. With `tasks`, for each task.
    memory: int | None = None  # Bytes.
    gpus: int = 0
    nodes: int | None = None
    time_limit: float | None = None  # Seconds.
    queue: str | None = None
    account: str | None = None
    native: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()  # A script's own, as its driver's `read_script` kept them.
    avoid_nodes: tuple[str, ...] = ()  # Where earlier attempts failed. A wish, not a demand.
    # A driver gets these four only if its `Capabilities.resources` names them.
    tasks: int | None = None  # Processes in all.
    gpu_type: str | None = None
    container: str | None = None  # An image.
    group: int | None = None  # The primary group, unless it is the owner's usual one.
    scripted: bool = False  # It is a script with this batch system's directives.
    alone: bool = False  # Only the jobs of its own array may share a submission with it.

    @property
    def all_cpus(self) -> int:
        return (self.cpus or 1) * (self.tasks or self.nodes or 1)


class Policy(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """How jobd treats a job that fails, stalls or is in the way. Times are in seconds."""

    retries: int = 0
    retry_on: tuple[Reason, ...] = ()  # None named: every reason that a new attempt could mend.
    retry_delay: float = 1.0  # It doubles with each retry.
    retry_memory: float = 1.0
    retry_time: float = 1.0
    retry_elsewhere: bool = False
    preemptible: bool = False
    notice_signal: str | None = "TERM"
    grace: float = 60.0
    stall_limit: float | None = None


class WorkerName(NamedTuple):
    """One attempt of a worker's job. As text, it is what `Submission.worker` holds."""

    job: int
    token: str

    @classmethod
    def of(cls, text: str) -> "WorkerName":
        job, _, token = text.partition("-")
        return cls(int(job), token)

    def __str__(self) -> str:
        return f"{self.job}-{self.token}"
