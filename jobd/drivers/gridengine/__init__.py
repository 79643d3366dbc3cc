"""Grid Engine. `driver` and `history` run the commands; the other modules are pure."""

from jobd.drivers.gridengine.driver import GridEngineDriver

__all__ = ["GridEngineDriver"]
