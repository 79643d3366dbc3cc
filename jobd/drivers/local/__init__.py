"""The local driver: a small batch system for the daemon's own host.

In the daemon, `driver` answers the contract, and `pool` takes attempts from `slots` and hands them
over a `link` to runners. In a runner, `runner` takes them one by one, and `execution` sees each to
its end.
Both sides know `protocol` and `ledger`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobd.drivers.local.driver import LocalDriver

__all__ = ["LocalDriver"]


def __getattr__(name: str) -> object:
    # Runners load this package too, and have only the standard library.
    if name != "LocalDriver":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jobd.drivers.local.driver import LocalDriver

    return LocalDriver
