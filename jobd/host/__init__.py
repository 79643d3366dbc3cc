"""Acting on this machine: agents, commands, processes and locks."""
