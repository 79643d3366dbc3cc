"""All that the step knows of its surroundings."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from jobd.config import BackendSettings, Config
from jobd.drivers.contract import Capabilities


class BackendInfo(Struct):
    name: str
    settings: BackendSettings
    capabilities: Capabilities  # A plugin's are known only once it has answered.
    local: bool = False


class Site(Struct, frozen=True, kw_only=True):
    host: str
    boot_id: str
    config: Config
    backends: Mapping[str, BackendInfo]
    new_token: Callable[[], str]
    has_rank_hook: Callable[[], bool] = lambda: False
