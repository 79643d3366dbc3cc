"""What a script's `#BSUB` lines ask for."""

import re

from msgspec.structs import asdict

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.directives import find_directives, late_notices
from jobd.drivers.lsf import options
from jobd.wire.units import parse_array

_CARRIED_OUT = ("J", "cwd", "o", "oo", "e", "eo")
# The job does the same work without these. Any other reserved option is refused.
_OVERRIDDEN = ("Jd", "r", "Q", "k", "mig", "K", "env")
_PATTERNS = {"J": "{env:LSB_JOBID}", "I": "{index}"}


def read_script(script: str) -> ScriptWishes | None:
    directives = find_directives(script, r"#BSUB(?=\s|$)")
    if not directives:
        return None
    notices = late_notices(directives, "#BSUB")
    wishes: dict[str, str] = {}
    env: dict[str, str] = {}
    kept = []
    for option in options.parse((each.text for each in directives if not each.late), comments=True):
        name, value = option.name, option.value or ""
        if name in _CARRIED_OUT:
            wishes[name] = value
        elif name == "env" and (variables := _variables(value)) is not None:
            env |= variables
        elif name in _OVERRIDDEN:
            notices.append(f"#BSUB {option} is ignored: {options.RESERVED[name]}")
        else:
            kept.append(option)

    job_name, array = _name_and_array(wishes.get("J", ""))
    if "%" in wishes.get("cwd", ""):
        raise ValueError("#BSUB -cwd cannot hold a pattern; use --scratch for a fresh directory")
    stdout, stderr = wishes.get("oo", wishes.get("o")), wishes.get("eo", wishes.get("e"))
    lines = tuple(map(str, options.permitted(kept)))
    return ScriptWishes(
        **asdict(options.booking(lines)),
        directives=lines,
        name=job_name or None,
        array=array,
        cwd=wishes.get("cwd"),
        stdout=_path(stdout),
        stderr=_path(stderr or stdout),
        append="o" in wishes or "e" in wishes,
        env=({"LSB_JOBNAME": job_name} if job_name and not array else {}) | env,
        notices=tuple(notices),
    )


def _name_and_array(text: str) -> tuple[str, str | None]:
    """From `name[1-10:2]%3`."""
    if not (found := re.fullmatch(r"(.*?)\[(.*)\](%[0-9]+)?", text)):
        return text, None
    array = found[2] + (found[3] or "")
    parse_array(array)
    return found[1], array


def _variables(text: str) -> dict[str, str] | None:
    """What `-env "all, A=1"` sets. None for the forms that leave variables out."""
    parts = [part.strip().partition("=") for part in text.split(",")]
    if any(name == "none" or not name.isidentifier() for name, _, _ in parts):
        return None
    return {name: value for name, equals, value in parts if equals}


def _path(pattern: str | None) -> str | None:
    """LSF's file name pattern, in jobd's placeholders."""
    return pattern and re.sub("%([JI])", lambda found: _PATTERNS[found[1]], pattern)
