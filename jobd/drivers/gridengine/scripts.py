"""What a script's `#$` lines ask for."""

import os
import re

from msgspec.structs import asdict

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.directives import find_directives
from jobd.drivers.gridengine import options
from jobd.drivers.gridengine.options import Option
from jobd.wire.units import parse_array

_CARRIED_OUT = ("N", "t", "tc", "wd", "o", "e", "S")
# The job does the same work without these. Any other reserved option is refused.
_OVERRIDDEN = ("r", "ckpt", "c", "sync", "now", "b", "shell", "dc")
_PATH_VARIABLES = {
    "HOME": "{env:HOME}",
    "USER": "{env:USER}",
    "HOSTNAME": "{env:HOSTNAME}",
    "JOB_ID": "{env:JOB_ID}",
    "JOB_NAME": "{env:JOB_NAME}",
    "TASK_ID": "{env:SGE_TASK_ID}",
}


def read_script(script: str) -> ScriptWishes | None:
    # Unlike its relatives, qsub goes on reading after the first command.
    directives = find_directives(script, r"#\$(?=\s*-)")
    if not directives:
        return None
    wishes: dict[str, str] = {}
    env: dict[str, str] = {}
    kept, notices = [], []
    for option in options.parse((each.text for each in directives), comments=True):
        name, value, _ = option
        if name in _CARRIED_OUT:
            if not value:
                raise ValueError(f"#$ -{name} needs a value")
            wishes[name] = value
        elif name == "cwd":
            wishes.pop("wd", None)
        elif name == "v":  # A bare name asks for the caller's value, which the job gets anyway.
            env |= dict(each.split("=", 1) for each in value.split(",") if "=" in each)
        elif name in _OVERRIDDEN:
            if value.lower() not in ("n", "no"):
                notices.append(f"#$ {option} is ignored: {options.RESERVED[name]}")
        elif name != "V":
            kept.append(option)

    if options.last(kept, "notify"):
        notices.append("#$ -notify: when the job is deleted, SIGTERM comes along with SIGUSR2")
    if "N" in wishes:
        env["JOB_NAME"] = wishes["N"]
    merge = options.last(kept, "j") or Option("j", "n")
    stdout = _path("o", wishes.get("o"))
    lines = tuple(map(str, options.permitted(kept)))
    return ScriptWishes(
        **asdict(options.booking(lines)),
        directives=lines,
        name=wishes.get("N"),
        array=_array(wishes.get("t"), wishes.get("tc")),
        cwd=_directory(wishes.get("wd")),
        stdout=stdout,
        stderr=stdout if merge.yes else _path("e", wishes.get("e")),
        append=True,
        interpreter=_interpreter(_for_any_host("S", wishes.get("S")), script),
        env=env,
        notices=tuple(notices),
    )


def _array(tasks: str | None, at_once: str | None) -> str | None:
    if tasks is None:
        return None
    array = tasks if at_once in (None, "0") else f"{tasks}%{at_once}"
    parse_array(array)
    return array


def _directory(path: str | None) -> str | None:
    if path and re.search(r"^~|\$[A-Z]", path):
        raise ValueError(f"#$ -wd {path}: jobd cannot expand that; write the path out")
    return path


def _for_any_host(name: str, paths: str | None) -> str | None:
    """From `[HOST:]PATH,...`, where a lone colon stands for any host."""
    if paths and re.search("^[^:/]+:|,", paths):
        raise ValueError(f"#$ -{name} {paths}: jobd takes one path, for every host")
    return paths and paths.removeprefix(":")


def _interpreter(shell: str | None, script: str) -> tuple[str, ...]:
    """A first line that names the same shell may also give it options."""
    first_line = re.match(r"#!\s*(\S+)", script)
    same = shell and first_line and os.path.basename(first_line[1]) == os.path.basename(shell)
    return (shell,) if shell and not same else ()


def _path(name: str, paths: str | None) -> str | None:
    """Grid Engine's pattern for an output file, in jobd's placeholders."""
    if not (pattern := _for_any_host(name, paths)):
        return None
    pattern = re.sub("^~(?=/|$)", "$HOME", pattern)
    return re.sub(rf"\$({'|'.join(_PATH_VARIABLES)})", lambda m: _PATH_VARIABLES[m[1]], pattern)
