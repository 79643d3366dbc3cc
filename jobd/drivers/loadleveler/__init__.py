"""IBM LoadLeveler. `driver` runs the commands; the other modules are pure."""

from jobd.drivers.loadleveler.driver import LoadLevelerDriver

__all__ = ["LoadLevelerDriver"]
