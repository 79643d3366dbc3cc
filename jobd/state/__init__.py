"""The job and its attempts, the state machine, and the store."""
