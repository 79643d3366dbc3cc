"""Whether an attempt is gone, how it ended, and whether its job's directory may go."""
