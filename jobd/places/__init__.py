"""Where a backend's files and commands are: on this machine, or on a cluster behind SSH."""
