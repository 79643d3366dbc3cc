"""Submits each script twice, with a batch system's own command and with jobd, and compares."""

import re
import shlex
import stat
import subprocess
from collections.abc import Callable
from difflib import unified_diff
from pathlib import Path
from pprint import pformat
from typing import NamedTuple

from tests.harness import FINAL, until

SCRIPTS = Path(__file__).with_name("scripts")


class Case(NamedTuple):
    script: str  # A file in `scripts`, or the name to save `text` under.
    text: str | None = None
    before: str = ":"  # Shell text that runs first, in the shell that submits.
    through: str = ""  # A command that starts the submit command, such as one that sets a group.
    arguments: tuple[str, ...] = ()
    leaves: str = ""  # Text that its files must hold, so that two failures do not pass as alike.


class Native(NamedTuple):
    """What the comparison needs to know of a batch system."""

    submit: str  # A command that prints the new job's id first.
    env: dict[str, str]
    is_idle: Callable[[], bool]
    # By id, once it is idle: the job's name and exit status, for each task if it is an array.
    records: Callable[[str], list[tuple[str, int]]]
    scrub: Callable[[str], str] = str  # Takes out of a name or a text what differs in any two runs.


def compare(cases, native, daemon, root, timeout=300):
    """Runs all the cases side by side, and fails with each that differs."""
    sides = {
        "native": lambda case: f"{native.submit} {shlex.quote(case.script)}",
        "jobd": lambda case: shlex.join([*daemon.program, "submit", "--script", case.script, "--"]),
    }
    env = daemon.env | native.env
    ids = {
        (name, side): _submit(case, command(case), root / side / name, env)
        for name, case in cases.items()
        for side, command in sides.items()
    }
    unfinished = lambda: [job for job in daemon.jobs() if job["state"] not in FINAL]  # noqa: E731
    until(lambda: native.is_idle() and not unfinished(), timeout, unfinished)

    differences = []
    for name, case in cases.items():
        first, _, last = ids[name, "jobd"].partition("-")
        jobs = [daemon.show(job) for job in range(int(first), int(last or first) + 1)]
        theirs = _left(root / "native" / name, native.scrub)
        ours = _left(root / "jobd" / name, native.scrub)
        if case.leaves not in "".join(text for _, _, _, text in theirs):
            differences.append(f"{name}: the batch system left no {case.leaves!r} in {theirs}")
        theirs += sorted(native.records(re.match("[0-9]+", ids[name, "native"])[0]))
        ours += sorted((job["name"], _status(job)) for job in jobs)
        if theirs != ours:
            lines = (pformat(each, width=120).splitlines() for each in (theirs, ours))
            differences += unified_diff(*lines, f"native {name}", f"jobd {name}", n=1, lineterm="")
    assert not differences, "\n".join(differences)
    return {name: printed for (name, side), printed in ids.items() if side == "jobd"}


def _submit(case, command, folder, env):
    folder.mkdir(parents=True)
    script = folder / case.script
    script.write_bytes(case.text.encode() if case.text else (SCRIPTS / case.script).read_bytes())
    shell = f"{case.before}\nexec {case.through} {command} {shlex.join(case.arguments)}"
    done = subprocess.run(
        ["bash", "-c", shell], cwd=folder, env=env, stdin=subprocess.DEVNULL,
        capture_output=True, text=True, timeout=120,
    )  # fmt: skip
    assert done.returncode == 0, (folder, done.stderr)
    return done.stdout.strip()


def _left(folder, scrub):
    """Each file's name, mode, group and text."""
    found = []
    for path in folder.rglob("*"):
        facts = path.stat()
        text = path.read_text(errors="replace") if path.is_file() else ""
        name, text = str(path.relative_to(folder)), text.replace(str(folder), "HERE")
        found.append((scrub(name), stat.filemode(facts.st_mode), facts.st_gid, scrub(text)))
    return sorted(found)


def _status(job):
    """As a shell would give it."""
    return job["exit_code"] if job["signal"] is None else 128 + job["signal"]
