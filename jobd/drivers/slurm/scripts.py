"""What a script's `#SBATCH` lines ask for."""

import re

from msgspec.structs import asdict

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.directives import find_directives, late_notices
from jobd.drivers.slurm import options, variables
from jobd.wire.units import parse_array

_CARRIED_OUT = ("job-name", "array", "chdir", "output", "error")
# The job does the same work without these. Any other reserved option is refused.
_OVERRIDDEN = ("comment", "open-mode", "get-user-env", "requeue", "wait", "quiet")
_NUMBERS = {"A": variables.ARRAY, "a": variables.INDEX, "j": "SLURM_JOB_ID", "J": "SLURM_JOB_ID"}


def read_script(script: str) -> ScriptWishes | None:
    directives = find_directives(script, r"#SBATCH(?=\s|$)")
    if not directives:
        return None
    notices = late_notices(directives, "#SBATCH")
    wishes: dict[str, str] = {}
    kept = []
    for option in options.parse((each.text for each in directives if not each.late), comments=True):
        name, value = option
        exported = (value or "").upper() if name == "export" else None
        if name in _CARRIED_OUT:
            if not value:
                raise ValueError(f"#SBATCH --{name} needs a value")
            wishes[name] = value
        elif name in _OVERRIDDEN or exported in ("NONE", "NIL"):
            notices.append(f"#SBATCH {option} is ignored: {options.RESERVED[name]}")
        elif exported != "ALL":
            kept.append(option)

    if "array" in wishes:
        parse_array(wishes["array"])
    job_name = wishes.get("job-name")
    stdout, stderr = wishes.get("output"), wishes.get("error", wishes.get("output"))
    lines = tuple(map(str, options.permitted(kept)))
    return ScriptWishes(
        **asdict(options.booking(lines)),
        directives=lines,
        name=job_name,
        array=wishes.get("array"),
        cwd=wishes.get("chdir"),
        stdout=stdout and _path(stdout, job_name),
        stderr=stderr and _path(stderr, job_name),
        notices=tuple(notices),
    )


def _path(pattern: str, job_name: str | None) -> str:
    """Slurm's file name pattern, in jobd's placeholders."""
    if "\\" in pattern:
        return pattern.replace("\\", "")  # To Slurm, a backslash anywhere turns patterns off.

    def expand(found: re.Match[str]) -> str:
        width, letter = min(int(found[1] or 0), 10), found[2]
        if letter == "a" and not width:
            return "{index}"
        if name := _NUMBERS.get(letter):
            return f"{{env:{variables.padded(name, width) if width else name}}}"
        return {
            "%": "%",
            "x": job_name or "{env:SLURM_JOB_NAME}",
            "u": "{env:SLURM_JOB_USER}",
            "N": "{env:SLURMD_NODENAME}",
            "s": "batch",
            "n": "0".zfill(width),
            "t": "0".zfill(width),
        }.get(letter, found[0])

    return re.sub("%([0-9]{0,9})(.)", expand, pattern)
