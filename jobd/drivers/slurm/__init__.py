"""Slurm. `driver` and `client` run the commands; the other modules are pure."""
