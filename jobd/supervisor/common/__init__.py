"""The live jobs, and the messages and timers that every part of the step uses."""
