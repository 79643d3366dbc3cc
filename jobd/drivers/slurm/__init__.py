"""Slurm. `driver` and `client` run the commands; the other modules are pure."""

from jobd.drivers.slurm.driver import SlurmDriver

__all__ = ["SlurmDriver"]
