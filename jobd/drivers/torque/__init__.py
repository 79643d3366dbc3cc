"""Torque: where it differs from the rest of `pbsfamily`."""

from jobd.drivers.torque.driver import TorqueDriver

__all__ = ["TorqueDriver"]
