"""A job's way from waiting to sent."""
