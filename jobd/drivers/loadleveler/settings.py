"""What varies from one LoadLeveler site to the next."""

from msgspec import field

from jobd.config import Duration
from jobd.drivers.batch import BatchSettings
from jobd.drivers.directives import identifier


class LoadLevelerSettings(BatchSettings, frozen=True, kw_only=True):
    consumables: bool = True  # Whether it schedules by ConsumableCpus and ConsumableMemory.
    gpu_resource: str | None = None
    gpu_types: dict[str, str] = field(default_factory=dict)  # Each with its own resource.
    # LoadLeveler kills at the hard limit and does not say why, so jobd has to get there first.
    limit_margin: Duration = Duration(60)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpu_resource is not None:
            identifier("gpu_resource", self.gpu_resource)
        for resource in self.gpu_types.values():
            identifier("resource in gpu_types", resource)
