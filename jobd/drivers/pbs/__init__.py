"""OpenPBS and PBS Professional: where they differ from the rest of `pbsfamily`."""

from jobd.drivers.pbs.driver import PbsDriver

__all__ = ["PbsDriver"]
