"""Many jobs on real batch systems, under faults: `python -m tests.faults.soak --help`."""
