"""The local backend's table, and what it can take."""

import os
from typing import Annotated

from msgspec import Meta, field

from jobd.config import Duration, Size
from jobd.drivers.containers import ContainerSettings
from jobd.wire.terms import Resources
from jobd.wire.units import format_size

DeviceId = Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^[A-Za-z0-9/_.:-]+\Z")]


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def _installed_memory() -> Size:
    return Size(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


class LocalSettings(ContainerSettings, frozen=True, kw_only=True):
    cpus: Annotated[int, Meta(ge=1)] = field(default_factory=_usable_cpus)
    memory: Size = field(default_factory=_installed_memory)
    gpus: Annotated[int, Meta(ge=0, le=1024)] | tuple[DeviceId, ...] = 0
    cgroup: str | None = None

    # A listing costs next to nothing here, and no cache can hide a marker.
    min_poll_interval: Duration = Duration(0.01)
    settle: Duration = Duration(0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.devices)) < len(self.devices):
            raise ValueError("gpus names a device twice")
        if self.cgroup is not None and not os.path.isabs(self.cgroup):
            raise ValueError("cgroup must be an absolute path, such as /sys/fs/cgroup/jobd")

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.gpus) if isinstance(self.gpus, int) else self.gpus))

    def refusal(self, wanted: Resources) -> str | None:
        if (wanted.nodes or 1) > 1:
            return f"it asks for {wanted.nodes} nodes, and a local backend has 1"
        if wanted.all_cpus > self.cpus:
            return f"it asks for {wanted.all_cpus} CPUs, and this backend has {self.cpus}"
        if wanted.memory and wanted.memory > self.memory:
            sizes = format_size(wanted.memory), format_size(self.memory)
            if sizes[0] == sizes[1]:
                sizes = f"{wanted.memory} bytes", f"{self.memory} bytes"
            return f"it asks for {sizes[0]} of memory, and this backend has {sizes[1]}"
        if wanted.gpus > len(self.devices):
            asked = "1 GPU" if wanted.gpus == 1 else f"{wanted.gpus} GPUs"
            return f"it asks for {asked}, and this backend has {len(self.devices) or 'none'}"
        if wanted.queue is not None:
            return f"it asks for the queue {wanted.queue!r}, and a local backend has no queues"
        if wanted.native or wanted.directives:
            first = (*wanted.native, *wanted.directives)[0]
            return f"a local backend takes no batch system options, such as {first!r}"
        return None
