"""The local driver: a small batch system for the daemon's own host.

In the daemon, `driver` answers the contract, and `pool` takes attempts from `slots` and hands them
over a `link` to runners. In a runner, `runner` takes them one by one, and `execution` sees each to
its end. Both sides know `protocol` and `ledger`.

A worker runs the same pool on a node. So all but `driver`, `anyio_loop`, `orders` and `settings`
use the standard library alone.
"""
