"""Torque: where it differs from the rest of `pbsfamily`."""
