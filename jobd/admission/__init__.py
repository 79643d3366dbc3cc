"""Checking specs and choosing their backends. This comes before the step, and is no part of it."""
