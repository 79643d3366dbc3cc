"""What a script's `#PBS` lines ask for."""

import re
import shlex

from msgspec.structs import asdict

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.directives import find_directives, late_notices
from jobd.drivers.pbsfamily import options
from jobd.drivers.pbsfamily.dialect import Dialect, Options
from jobd.wire.units import parse_array

# For output that is sent to a directory. Packed jobs share the system's number, so jobd's is used.
OUTPUT_NAMES = ("{env:PBS_JOBNAME}.o{env:JOBD_ID}", "{env:PBS_JOBNAME}.e{env:JOBD_ID}")

# The job does the same work without these. Any other reserved option is refused.
_OVERRIDDEN = ("-k", "-r", "-R", "-z", "-W block", "-W sandbox", "-W umask")
_LOGIN_SHELL = ("/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}" "$0" "$@"')
_QUOTED = r""""[^"]*"|'[^']*'"""


def read_script(script: str, dialect: Dialect) -> ScriptWishes | None:
    joined = re.sub(r"(?m)^[ \t]*#PBS(.*\\\n)+", lambda m: m[0].replace("\\\n", ""), script)
    directives = find_directives(joined, r"[ \t]*#PBS(?=\s|$)")
    if not directives:
        return None
    given = options.parse((_uncommented(d.text) for d in directives if not d.late), dialect)

    # These ask for what happens anyway.
    given.pop("-V", None)
    if given.get("-r") == "n":
        del given["-r"]
    notices = late_notices(directives, "#PBS")
    for key in _OVERRIDDEN:
        if given.pop(key, None) is not None:
            notices.append(f"#PBS {key} is ignored: {dialect.reserved.get(key, 'it is unknown')}")

    name, array = given.pop("-N", None), _take_array(given, dialect)
    stdout, stderr = _take_outputs(given, array is not None, dialect)
    shell, cwd = given.pop("-S", None), given.pop("-d", None)
    env = {"PBS_JOBNAME": name or "script"} | _variables(given.pop("-v", ""))
    if workdir := given.pop("-w", None):
        env["PBS_O_WORKDIR"] = workdir
    arguments = shlex.split(given.pop("-F", ""))
    lines = tuple(options.as_directives(options.permitted(given, dialect)))
    return ScriptWishes(
        **asdict(options.booking(dialect, lines)),
        directives=lines,
        name=name,
        array=array,
        cwd=cwd,
        stdout=stdout,
        stderr=stderr,
        # The shell is handed the script's path, so a `#!` line has the last word.
        interpreter=() if script.startswith("#!") else _shell(shell),
        arguments=tuple(arguments),
        env=env,
        notices=tuple(notices),
    )


def _uncommented(text: str) -> str:
    comment = (m for m in re.finditer(rf"{_QUOTED}|(?<!\S)#", text) if m[0] == "#")
    return text[: next((found.start() for found in comment), None)]


def _take_array(given: Options, dialect: Dialect) -> str | None:
    array, limit = given.pop(dialect.array_option, None), given.pop("-W max_run_subjobs", None)
    if array is None:
        return None
    array += f"%{limit}" if limit else ""
    parse_array(array)
    return array


def _take_outputs(given: Options, array: bool, dialect: Dialect) -> tuple[str | None, str | None]:
    paths = [given.pop("-o", None), given.pop("-e", None)]
    join = given.pop("-j", "n")
    if join not in ("n", "oe", "eo"):
        raise ValueError(f"#PBS -j takes oe, eo or n, and not {join!r}")
    # The host in `host:path` is the one that the output would have been copied to.
    paths = [path and dialect.output_path(re.sub(r"^[\w.-]+:", "", path), array) for path in paths]
    if join == "n":
        return paths[0], paths[1]
    kept = "oe".index(join[0])
    path = paths[kept] or ""
    if not path or path.endswith("/"):
        path += OUTPUT_NAMES[kept]
    return path, path


def _variables(listed: str) -> dict[str, str]:
    """A bare name asks for the caller's value, which every job has."""
    items = (item.strip().partition("=") for item in re.findall(f"(?:{_QUOTED}|[^,])+", listed))
    unquoted = re.compile(r"""^(["'])(.*)\1$""")
    return {name: unquoted.sub(r"\2", value) for name, equals, value in items if equals}


def _shell(listed: str | None) -> tuple[str, ...]:
    """From `-S PATH[@HOST],...`, in which an entry with no host serves for any."""
    if not listed:
        return _LOGIN_SHELL
    return (min(listed.split(","), key=lambda entry: "@" in entry).partition("@")[0],)
