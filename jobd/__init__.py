"""jobd supervises batch jobs, and cleans up only after they are confirmed gone."""

__version__ = "0.1.0"
