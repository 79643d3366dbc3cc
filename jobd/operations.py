"""The changes that `Client.apply` and `Job.apply` can ask for."""

from jobd.wire.spec import (
    Abandon,
    Cancel,
    Favor,
    Hold,
    Keep,
    Modify,
    Operation,
    Release,
    Remove,
    Resume,
    Retry,
    Signal,
    Start,
    Suspend,
    SystemHold,
    SystemRelease,
    Vacate,
)

__all__ = [
    "Abandon", "Cancel", "Favor", "Hold", "Keep", "Modify", "Operation", "Release", "Remove",
    "Resume", "Retry", "Signal", "Start", "Suspend", "SystemHold", "SystemRelease", "Vacate",
]  # fmt: skip
