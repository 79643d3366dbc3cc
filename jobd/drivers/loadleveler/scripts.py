"""What a job command file's `# @` lines ask for."""

import os
import re
import shlex

from msgspec.structs import asdict

from jobd.drivers.contract import ScriptWishes
from jobd.drivers.loadleveler import keywords
from jobd.drivers.loadleveler.keywords import Keywords

JOB_NUMBER = "JOBD_LOADL_JOB"  # What `$(jobid)` stands for. It is known only on the node.

_CARRIED_OUT = (
    "job_name", "initialdir", "output", "error", "executable", "arguments", "shell", "environment",
)  # fmt: skip
# The job does the same work without these, unless they say what happens anyway.
_OVERRIDDEN = ("restart", "restart_from_ckpt", "checkpoint")


def read_script(script: str) -> ScriptWishes | None:
    if (step := keywords.only_step(script)) is None:
        return None
    known = _known_variables(step)
    wishes = {name: step.pop(name) for name in _CARRIED_OUT if name in step}
    if step.get("input") in ("", os.devnull):
        del step["input"]
    notices = [
        f"# @ {name} = {value} is ignored: {keywords.RESERVED[name]}"
        for name in _OVERRIDDEN
        if (value := step.pop(name, "no")).lower() != "no"
    ]

    def now(name: str) -> str:
        return _expanded(name, wishes.get(name, ""), known)

    number = dict.fromkeys(("jobid", "cluster"), f"{{env:{JOB_NUMBER}}}")
    # A name is only a label, so it can do without the number.
    name = _expanded("job_name", wishes.get("job_name", ""), known | dict.fromkeys(number, ""))
    in_paths = known | number | {"user": "{env:USER}", "job_name": name}
    env, dropped = _environment(now("environment"))
    notices += [f"# @ environment cannot leave out {each}; unset it yourself" for each in dropped]
    lines = tuple(keywords.lines(keywords.permitted(step)))
    return ScriptWishes(
        **asdict(keywords.booking(lines)),
        directives=lines,
        name=name or None,
        cwd=now("initialdir") or None,
        stdout=_expanded("output", wishes.get("output", ""), in_paths) or None,
        stderr=_expanded("error", wishes.get("error", ""), in_paths) or None,
        interpreter=_interpreter(script, now("executable"), now("shell")),
        arguments=tuple(shlex.split(now("arguments"))),
        env=({"LOADL_JOB_NAME": name} if name else {}) | env,
        notices=tuple(notices),
    )


def _known_variables(step: Keywords) -> dict[str, str]:
    hostname = os.uname().nodename
    host, _, domain = hostname.partition(".")
    program = os.path.basename(step.get("executable", "script"))
    own = {name: step[name] for name in ("class", "comment", "step_name") if name in step}
    return {
        "stepid": "0", "process": "0", "step_name": "0",
        "host": host, "hostname": hostname, "domain": domain,
        "schedd_host": host, "schedd_hostname": hostname,
        "executable": program, "base_executable": program,
    } | own  # fmt: skip


def _expanded(keyword: str, text: str, values: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1].lower() not in values:
            raise ValueError(f"jobd cannot fill in {found[0]} in # @ {keyword}")
        return values[found[1].lower()]

    return re.sub(r"\$\((\w+)\)", value, text)


def _interpreter(script: str, executable: str, shell: str) -> tuple[str, ...]:
    if executable:
        # It runs instead of the script, whose path the shell takes for its own name.
        return "/bin/sh", "-c", f'exec {shlex.quote(os.path.join(".", executable))} "$@"'
    return (shell,) if shell and not script.startswith("#!") else ()


def _environment(text: str) -> tuple[dict[str, str], list[str]]:
    """What it sets, and what it leaves out. `COPY_ALL` and `$NAME` are what happens anyway."""
    entries = [entry.strip() for entry in text.split(";")]
    pairs = (re.fullmatch(r"(\w+)\s*=\s*(.*)", entry) for entry in entries)
    values = {pair[1]: pair[2].strip('"') for pair in pairs if pair}
    return values, [entry[1:] for entry in entries if entry.startswith("!")]
