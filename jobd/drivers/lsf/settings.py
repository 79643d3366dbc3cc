"""What varies from one LSF site to the next, and cannot be asked of LSF by every user."""

from typing import Annotated, Literal

from msgspec import Meta

from jobd.config import Duration
from jobd.drivers.batch import BatchSettings


class LsfSettings(BatchSettings, frozen=True, kw_only=True):
    memory_unit: Literal["KB", "MB", "GB"] | None = None  # Unset, amounts carry their own unit.
    memory_per_slot: bool = False
    max_priority: Annotated[int, Meta(ge=0)] = 100
    max_array: Annotated[int, Meta(ge=1)] = 1000
    terminate_interval: Duration = Duration(10)
