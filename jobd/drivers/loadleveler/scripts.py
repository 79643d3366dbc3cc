"""What a job command file's `# @` lines ask for."""

import os
import re
import shlex

from msgspec.structs import asdict

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.loadleveler import keywords
from jobd.drivers.loadleveler.keywords import Keywords
from jobd.places.accounts import OWN_ACCOUNTS, Accounts
from jobd.wire.placeholders import escape, variable

# The parts of a job's id, which is known only on the node.
JOB_NUMBER, SCHEDD_HOST, SCHEDD = "JOBD_LOADL_JOB", "JOBD_LOADL_SCHEDD_HOST", "JOBD_LOADL_SCHEDD"
# The notes: the variables to leave out, and a name that has `$(jobid)` in it.
LEFT_OUT, NUMBERED_NAME = "left_out", "job_name"

_CARRIED_OUT = (
    "job_name", "initialdir", "input", "output", "error", "executable", "arguments", "shell",
    "environment",
)  # fmt: skip
# The job does the same work without these, unless they say what happens anyway.
_OVERRIDDEN = ("restart", "restart_from_ckpt", "checkpoint")
_NUMBERS = ("jobid", "cluster")
_ON_THE_NODE = {
    **dict.fromkeys(_NUMBERS, variable(JOB_NUMBER)),
    "schedd_host": variable(SCHEDD_HOST),
    "schedd_hostname": variable(SCHEDD),
}
_NOWHERE = Origin()


def read_script(
    script: str, origin: Origin = _NOWHERE, accounts: Accounts = OWN_ACCOUNTS
) -> ScriptWishes | None:
    if (step := keywords.only_step(script)) is None:
        return None
    account = accounts.login_environment(origin.uid)
    known = _known_variables(step, origin, account, accounts.host)
    wishes = {name: step.pop(name) for name in _CARRIED_OUT if name in step}
    notices = [
        f"# @ {name} = {value} is ignored: {keywords.RESERVED[name]}"
        for name in _OVERRIDDEN
        if (value := step.pop(name, "no")).lower() != "no"
    ]

    def filled(keyword: str, **more: str) -> str:
        return _expanded(keyword, wishes.get(keyword, ""), known | more)

    name = filled("job_name", **dict.fromkeys(_NUMBERS, ""))
    numbered = filled("job_name", **dict.fromkeys(_NUMBERS, "$(jobid)"))

    def in_path(keyword: str, **more: str) -> str:
        values = {name: escape(text) for name, text in known.items()} | _ON_THE_NODE | more
        return _expanded(keyword, escape(wishes.get(keyword, "")), values)

    # Files that are named after the job have its number, if the name has. Its id is the default.
    in_full = in_path("job_name") or f"{variable(SCHEDD)}.{variable(JOB_NUMBER)}"
    if name == numbered != "":
        known["job_name"] = name
    stdin, stdout, stderr = (
        in_path(stream, job_name=in_full) or None for stream in ("input", "output", "error")
    )
    copies_all, env, left_out = _environment(filled("environment"), origin.env)
    lines = (*keywords.lines(keywords.permitted(step)), *[keywords.COPY_ALL] * copies_all)
    notes = {LEFT_OUT: " ".join(left_out), NUMBERED_NAME: numbered if numbered != name else ""}
    shell = filled("shell") or account.get("SHELL", "")
    return ScriptWishes(
        **asdict(keywords.booking(lines)),
        directives=lines,
        name=name or None,
        cwd=filled("initialdir") or None,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        interpreter=_interpreter(script, filled("executable"), shell),
        arguments=tuple(shlex.split(filled("arguments"))),
        inherits=copies_all,
        env=env,
        notes={key: text for key, text in notes.items() if text},
        notices=tuple(notices),
    )


def _known_variables(
    step: Keywords, origin: Origin, account: dict[str, str], hostname: str
) -> dict[str, str]:
    host, _, domain = hostname.partition(".")
    program = step.get("executable") or origin.script_name or "script"
    own = {name: text for name, text in step.items() if name in ("class", "comment", "step_name")}
    own |= {name.lower(): account[name] for name in ("USER", "HOME") if name in account}
    return {
        "stepid": "0", "process": "0", "step_name": "0",
        "host": host, "hostname": hostname, "domain": domain,
        "schedd_host": host, "schedd_hostname": hostname,
        "executable": program, "base_executable": os.path.basename(program),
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
    # A daemon that runs everyone's jobs as itself seldom has a real shell.
    usable = shell and os.path.basename(shell) not in ("nologin", "false")
    return (shell,) if usable and not script.startswith("#!") else ()


def _environment(text: str, given: dict[str, str]) -> tuple[bool, dict[str, str], list[str]]:
    """Whether it has `COPY_ALL`, what else it sets, and what it leaves out."""
    copies_all, values, left_out = False, {}, []
    for entry in filter(None, map(str.strip, re.findall(r'(?:"[^"]*"|[^;])+', text))):
        if entry.upper() == "COPY_ALL":
            copies_all = True
        elif pair := re.fullmatch(r"(\w+)\s*=\s*(.*)", entry):
            values[pair[1]] = pair[2].strip('"')
        elif not (named := re.fullmatch(r"([$!])\s*([A-Za-z_]\w*)", entry, re.ASCII)):
            raise ValueError(
                f"# @ environment has {entry!r}, and not COPY_ALL, $NAME, !NAME or NAME=VALUE"
            )
        elif named[1] == "!":
            left_out.append(named[2])
        elif named[2] in given and not named[2].startswith(("LOADL", "JOBD_")):
            values[named[2]] = given[named[2]]
    return copies_all, values, left_out
