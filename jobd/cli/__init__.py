"""The `jobd` command. `main.COMMANDS` says where each subcommand is.

Scripts run `submit`, `show --json` and `cancel --no-wait` in loops, so whatever those do not need
is imported where it is used.
"""
