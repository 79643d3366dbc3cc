"""The loop, the synchronous step that it runs, and what feeds it."""
