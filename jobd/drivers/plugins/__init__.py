"""Drivers that a site adds. Their code never runs in the daemon's process.

In the daemon, a `proxy` passes each call over a `link` to a `worker`, which hosts the real driver.
"""

API_VERSION = 1
