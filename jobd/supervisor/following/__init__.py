"""Gathering evidence on an attempt that has been sent."""
