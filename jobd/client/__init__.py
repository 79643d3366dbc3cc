"""Talking to a daemon. Scripts start a client for every job, so it imports very little."""
