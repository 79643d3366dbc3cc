"""Reading a command line as squeue, scancel and sacct do."""

import getopt

from jobd.cli.command import Failure

Given = dict[str, str]  # By long name. A switch has an empty value.

_COMMON = "help usage version/V verbose/v local clusters/M= cluster="
_ALIASES = {
    "cluster": "clusters", "usage": "help", "jobname": "name", "states": "state", "uid": "user",
    "accounts": "account", "fields": "format",
}  # fmt: skip


class Answered(Exception):
    """The command was only asked for its help or its version."""

    def __init__(self, option: str) -> None:
        self.option = option


def read(words: list[str], table: str, adding: tuple[str, ...] = ()) -> tuple[Given, list[str]]:
    """`table` has entries such as `jobs/j=`: a name, any letter, and `=` if it takes a value."""
    names, letters, longs = Given(), "", []
    for entry in f"{table} {_COMMON}".split():
        name, _, letter = entry.removesuffix("=").partition("/")
        has_value = entry.endswith("=")
        names |= dict.fromkeys((f"--{name}", f"-{letter}"), _ALIASES.get(name, name))
        letters += letter and letter + ":" * has_value
        longs.append(name + "=" * has_value)
    try:
        pairs, rest = getopt.gnu_getopt(words, letters, longs)
    except getopt.GetoptError as error:
        raise Failure(f"{error.msg} (this is jobd's look-alike; see --help)", 1) from None
    given = Given()
    for flag, value in pairs:
        name = names[flag]
        # Slurm's commands add these up, where a later value of any other replaces the earlier.
        adds = name in given and name in ("jobs", "state", *adding)
        given[name] = f"{given[name]},{value}" if adds else value
    for name in given.keys() & {"help", "version"}:
        raise Answered(name)
    return given, rest


def items(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
