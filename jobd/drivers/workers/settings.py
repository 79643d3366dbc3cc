"""A workers backend's table, and what it can take."""

from typing import Annotated

from msgspec import Meta, field

from jobd.config import Duration, Positive, Size, Table
from jobd.drivers.containers import ContainerSettings
from jobd.drivers.workers import sizes
from jobd.wire.terms import Resources

# Unless its own table has these, it takes them from the backend that its workers run on.
INHERITED = (
    "settle",
    "shared_locks",
    "kill_grace",
    "cpu_factor",
    *ContainerSettings.__annotations__,
)


class WorkerSize(Table, frozen=True, kw_only=True):
    cpus: Positive = 1
    memory: Size | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    time_limit: Duration | None = None
    queue: str | None = None
    account: str | None = None
    native: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if 0 in (self.memory, self.time_limit):
            raise ValueError("memory and time_limit cannot be 0; leave them out instead")

    @property
    def margin(self) -> float:
        return sizes.margin_of(self.time_limit)

    def as_resources(self) -> Resources:
        memory, limit = self.memory and int(self.memory), self.time_limit and float(self.time_limit)
        return Resources(
            self.cpus, memory, self.gpus, None, limit, self.queue, self.account, self.native
        )


class WorkersSettings(ContainerSettings, frozen=True, kw_only=True):
    on: str
    worker: WorkerSize = field(default_factory=WorkerSize)
    max_workers: Positive = 8
    max_queued: Positive = 4
    idle: Duration = Duration(120)
    python: str | None = None  # By default, the one that runs the agents of its place.

    # Its listings cost the batch system nothing.
    min_poll_interval: Duration = Duration(0.05)
    max_active: Positive = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.idle <= 0:
            raise ValueError("idle must be longer than 0s")
        if self.python is not None and not self.python.strip():
            raise ValueError("python is empty; name the nodes' Python, or leave the key out")

    def refusal(self, wanted: Resources) -> str | None:
        has = self.worker
        if (wanted.nodes or 1) > 1:
            return f"it asks for {wanted.nodes} nodes, and a worker has 1"
        if why := sizes.excess(wanted, has.as_resources(), has.margin):
            return why
        for name in ("queue", "account"):
            if (value := getattr(wanted, name)) not in (None, getattr(has, name)):
                return f"it asks for the {name} {value!r}, which is not that of its workers"
        if wanted.native:
            return f"a job in a worker takes no batch system options, such as {wanted.native[0]!r}"
        return None
