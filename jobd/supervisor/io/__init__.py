"""The loop, and carrying out effects. This is the only part of the supervisor that does I/O."""
