"""IBM Spectrum LSF. `driver` runs the commands; the other modules are pure."""

from jobd.drivers.lsf.driver import LsfDriver

__all__ = ["LsfDriver"]
