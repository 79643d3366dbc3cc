"""Grid Engine. `driver` and `history` run the commands; the other modules are pure."""
