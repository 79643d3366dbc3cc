"""HTCondor. `driver` runs the commands; the other modules are pure."""

from jobd.drivers.htcondor.driver import HTCondorDriver

__all__ = ["HTCondorDriver"]
