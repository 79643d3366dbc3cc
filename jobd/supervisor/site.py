"""All that the step knows of its surroundings."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from jobd.config import BackendSettings, Cleanup
from jobd.drivers.contract import Capabilities


class BackendInfo(Struct, frozen=True):
    name: str
    settings: BackendSettings
    capabilities: Capabilities

    @property
    def local(self) -> bool:
        return self.capabilities.slots is not None


class Site(Struct, frozen=True, kw_only=True):
    host: str
    boot_id: str
    backends: Mapping[str, BackendInfo]
    cleanup: Cleanup
    new_token: Callable[[], str]
