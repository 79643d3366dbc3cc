"""IBM Spectrum LSF. `driver` runs the commands; the other modules are pure."""
