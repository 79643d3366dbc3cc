"""IBM LoadLeveler. `driver` runs the commands; the other modules are pure."""
