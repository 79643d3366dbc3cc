"""The read-only status page, and the loopback server that stands between it and the socket."""
