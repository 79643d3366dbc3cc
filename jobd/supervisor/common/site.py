"""All that the step knows of its surroundings."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from jobd.config import BackendSettings, Config
from jobd.drivers.contract import Capabilities


class Traits(Struct, frozen=True, kw_only=True):
    """How a backend differs from a batch system, which has none of these."""

    reports_ends: bool = False  # Runners tell of starts and ends, so there is no frame to watch.
    enforces_limits: bool = False  # To the second, so jobd need not end a job for its limit.
    shares_cpus: bool = False  # jobd's own slots decide who starts, and who makes way.
    owners_suspend: bool = False  # That takes no rights but the owner's.
    on_this_host: bool = False  # No cache hides a file, and every lock can be seen.
    loses_claims: bool = False  # With a reboot of this host, since they are not synced.
    loses_its_queue: bool = False  # With the daemon.
    in_workers: bool = False

    @classmethod
    def of(cls, can: Capabilities) -> "Traits":
        here = can.slots is not None
        runners = here or can.worker is not None
        return cls(
            reports_ends=runners, enforces_limits=runners, shares_cpus=runners,
            owners_suspend=runners, on_this_host=here, loses_claims=here, loses_its_queue=here,
            in_workers=can.worker is not None,
        )  # fmt: skip


class BackendInfo(Struct):
    name: str
    settings: BackendSettings
    capabilities: Capabilities  # A plugin's are known only once it has answered.
    traits: Traits = Traits()
    place: str | None = None  # As in `Job`.


class Site(Struct, frozen=True, kw_only=True):
    host: str
    boot_id: str
    config: Config
    backends: Mapping[str, BackendInfo]
    new_token: Callable[[], str]
    has_rank_hook: Callable[[], bool] = lambda: False
