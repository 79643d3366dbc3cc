"""Writing a submission's copy of the frame, which is in `sh/`, and the data that it runs from.

All values are quoted here, once, as shell assignments that the frame sources.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from shlex import quote

from msgspec import Struct

from jobd.host.agent import progress
from jobd.jobdirs import stamp
from jobd.jobdirs.files import make_folder, replace_file
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.markerfiles import ID_VARIABLES
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import is_final, with_variables

# Read at import, while an agent still has the daemon's rights.
_FRAME = "\n".join(
    files("jobd.jobdirs").joinpath(f"sh/{part}.sh").read_text()
    for part in (
        "start", "markers", "signals", "sweep", "watchdog", "surroundings", "command", "main",
    )
)  # fmt: skip
_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# A file for each launch is slow to write, and one for all of them is slow for each frame to read.
_FILE_SIZE = 32_000
# Each limit's option of `ulimit`, and the unit that it counts in.
_ULIMITS = {
    "as": ("v", 1024), "core": ("c", 512), "cpu": ("t", 1), "data": ("d", 1024),
    "fsize": ("f", 512), "memlock": ("l", 1024), "rss": ("m", 1024), "stack": ("s", 1024),
    "nofile": ("n", 1), "nproc": ("u", 1),  # These come last, since they can hinder the shell.
}  # fmt: skip
USUAL_LIMITS = ("core", "fsize", "nofile", "stack")
_SET_BY_SHELLS = ("PWD", "OLDPWD", "SHLVL", "_")


class FrameSettings(Struct, frozen=True):
    """How one batch system starts and signals a job."""

    kill_grace: float
    poll_interval: float
    slot_variable: str | None  # Holds the index in a native array.
    first_slot: int = 0  # Its value for the first launch.
    node_variable: str | None = None
    forward_signals: bool = False  # Pass warnings to the command, which would not get them.
    stop_signals: tuple[str, ...] = ("TERM", "INT", "HUP")  # Any other signal is a warning.
    unset: tuple[str, ...] = ()  # Hidden from the command, unless its launch's `env` has them.
    ignored_signals: tuple[str, ...] = ()  # By the command, which they would reach and kill.
    follow_suspension: bool = False  # The system may stop the frame's process group alone.
    shared_session: bool = False  # The system measures and signals only the session it made.
    # The files for stdout and stderr where their path is a directory, with `{env:NAME}`.
    output_names: tuple[str, str] | None = None
    # Shell text, run beside the command with `$progress`, from 0 to 100, whenever that changes.
    progress_command: str | None = None
    # Holds all of the job's nodes, between spaces or commas. Ranges such as `n[1-3]` may be used.
    nodes_variable: str | None = None
    # Holds the native id, if none of `ID_VARIABLES` does. A process with another one is spared.
    id_variable: str | None = None
    # The submitter's that apply. Systems set the others from the request, or for their network.
    limits: tuple[str, ...] = USUAL_LIMITS
    # The variables that the job was submitted with. Whatever differs on the node is the site's.
    baseline: dict[str, str] | None = None
    stop_grace: float | None = None  # In place of `kill_grace`, after a stop signal.
    # The signal with which the system warns of the time limit, and the one that the command gets.
    warning: tuple[str, str] | None = None
    warned_after: float | None = None  # For a warning that bypasses the frame: seconds until it.
    rerun_codes: tuple[int, ...] = ()  # With these, the command asks to be run again.
    run_variable: str | None = None  # Counts requeues, where a job may ask for one.
    # With `{env:NAME}`: the file in which the system speaks of the job, unless that is its stderr.
    messages: str | None = None
    # Shell text that reads those words, and prints a `Cause`. It has `$warned`, and in `$wall` the
    # command's time in hundredths of a second.
    cause_command: str | None = None
    ends_with: str = "TERM"  # What the job's processes get first, `kill_grace` before KILL.
    # These tell the command the final paths of its stdin, stdout and stderr.
    path_variables: tuple[str, str, str] | None = None


def entry(layout: Layout, token: str) -> str:
    """The program that a job description runs, with no arguments."""
    return f"{layout.submission(token)}/frame"


def write(
    layout: Layout,
    token: str,
    launches: list[Launch],
    environments: dict[str, dict[str, str]],
    settings: FrameSettings,
    slots: Sequence[int] = (),
) -> None:
    """Without `slots`, a launch's position is its slot."""
    stamp.check(layout, make_home=True)
    folder = layout.submission(token)
    make_folder(folder, layout.home)

    numbers: dict[str, int] = {}
    shared: dict[str, dict[str, str]] = {}
    for number, key in enumerate(dict.fromkeys(launch.environment for launch in launches)):
        numbers[key] = number
        shared[key] = {k: v for k, v in environments[key].items() if k not in settings.unset}
        _save(f"{folder}/environment.{number}", _environment(shared[key]))

    cases = [
        _launch(layout, token, each, numbers[each.environment], shared[each.environment], settings)
        for each in launches
    ]
    firsts = []
    in_slots = zip(slots, cases, strict=True) if len(slots) > 1 else enumerate(cases)
    for first, text in _in_files(sorted(in_slots)):
        firsts.append(first)
        _save(f"{folder}/launches.{first}", f"case $slot in\n{text}esac\n")

    carrier, warning = settings.warning or ("", "")
    stdin_variable, stdout_variable, stderr_variable = settings.path_variables or ("", "", "")
    baseline = "".join(f"\n{name}={value}" for name, value in (settings.baseline or {}).items())
    header = {
        "home": quote(layout.home),
        "submission": quote(folder),
        "launch_files": quote(" ".join(map(str, firsts))),
        # A lone launch is no array, so an index could only have leaked from another job.
        "slot": _value_of(settings.slot_variable if len(launches) > 1 else None),
        "first_slot": str(settings.first_slot),
        "node": _value_of(settings.node_variable),
        "node_list": _value_of(settings.nodes_variable),
        "hidden": quote(" ".join(settings.unset)),
        "stop_signals": quote(" ".join(settings.stop_signals)),
        "forward_signals": "yes" if settings.forward_signals else "",
        "ignored_signals": quote(" ".join(settings.ignored_signals)),
        "follow_suspension": "yes" if settings.follow_suspension else "",
        "progress_command": quote(settings.progress_command or ""),
        "shared_session": "yes" if settings.shared_session else "",
        "poll_interval": f"{settings.poll_interval:g}",
        "kill_grace": _hundredths(settings.kill_grace),
        "stop_grace": _hundredths(settings.stop_grace),
        "id_variables": quote("|".join(_id_variables(settings))),
        "baseline": quote(baseline and f"{baseline}\n"),
        "warning_carrier": quote(carrier),
        "warning_signal": quote(warning),
        "warned_after": _hundredths(settings.warned_after),
        "rerun_codes": quote(" ".join(map(str, settings.rerun_codes))),
        "run": _value_of(settings.run_variable, "0"),
        "messages": _path(settings.messages or "", {}, {}),
        "cause_command": quote(settings.cause_command or ""),
        "ends_with": quote(settings.ends_with),
        "stdin_variable": quote(stdin_variable),
        "stdout_variable": quote(stdout_variable),
        "stderr_variable": quote(stderr_variable),
    }
    lines = "".join(f"{name}={value}\n" for name, value in header.items())
    _save(entry(layout, token), f"#!/bin/sh\n{lines}\n{_FRAME}", 0o700)


def _launch(
    layout: Layout,
    token: str,
    launch: Launch,
    environment: int,
    shared: Mapping[str, str],
    settings: FrameSettings,
) -> str:
    tracking = f"{launch.job}-{token}"
    own = {"PWD": launch.cwd, **launch.env, "JOBD_TOKEN": tracking}
    path = own.get("PATH", shared.get("PATH"))
    ids = [(name, own.get(name, shared.get(name))) for name in _id_variables(settings)]
    values = {
        "token": quote(tracking),
        "dir": quote(layout.job_dir(launch.job, token)),
        "attrs": quote(layout.attrs(launch.job)),
        "cwd": quote(launch.cwd),
        "stdout": _path(launch.stdout, own, shared),
        "stderr": _path(launch.stderr, own, shared),
        "stdin": _path(launch.stdin or "/dev/null", own, shared),
        "makes_folders": "yes" if launch.makes_folders else "",
        "job_umask": "022" if launch.umask is None else f"{launch.umask:03o}",
        "limits": quote(" ".join(_ulimits(launch.limits, settings.limits))),
        # They are spelled as the frame's `native_ids` prints them.
        "given_ids": quote("\n".join(re.sub(r"[\n\t *?[]", "_", f"{k}={v}") for k, v in ids if v)),
        "expanded": "" if is_final(launch.stdout) and is_final(launch.stderr) else "yes",
        "truncate": "yes" if launch.truncate else "",
        "environment": str(environment),
        "search_path": "$PATH" if path is None else quote(path),
        "program": quote(launch.argv[0]),
        "notice_signal": quote(launch.notice_signal or ""),
        "eviction_grace": _hundredths(launch.eviction_grace),
    }
    for stream, name in zip(("stdout", "stderr"), settings.output_names or ("", ""), strict=True):
        values[f"{stream}_name"] = _path(name, own, shared)
    command = " ".join(map(quote, launch.argv))
    if "=" in launch.argv[0]:
        # env would take it for a variable. nice, unlike a shell, passes the environment on whole.
        command = f'"$(command -v nice)" -n 0 -- {command}'
    assignments = " ".join(f"{name}={value}" for name, value in values.items())
    if "PATH" in shared and "PATH" not in own:
        assignments += '\ninherit search_path PATH "$search_path"'
    if launch.first_on_path:
        assignments += f"\nsearch_path={quote(launch.first_on_path)}:$search_path"
        command = f'"PATH=$search_path" {command}'
    return f"{assignments}\nset -- {_variables(own)} {command}"


def _id_variables(settings: FrameSettings) -> tuple[str, ...]:
    return (*ID_VARIABLES, settings.id_variable) if settings.id_variable else ID_VARIABLES


def _ulimits(limits: Mapping[str, int], applied: Sequence[str]) -> Iterator[str]:
    for name, (option, unit) in _ULIMITS.items():
        if name in limits and name in applied:
            yield f"{option}:{'unlimited' if limits[name] < 0 else limits[name] // unit}"


def _environment(variables: Mapping[str, str]) -> str:
    """Shell text that puts the submitter's variables before the arguments."""
    lines, words = [], []
    for number, (name, value) in enumerate(variables.items()):
        if re.fullmatch(_NAME, name) and name not in _SET_BY_SHELLS:
            lines.append(f"inherit value{number} {name} {quote(value)}\n")
            words.append(f'"{name}=$value{number}"')
        else:
            words.append(quote(f"{name}={value}"))
    return f'{"".join(lines)}set -- {" ".join(words)} "$@"\n'


def _path(pattern: str, own: Mapping[str, str], shared: Mapping[str, str]) -> str:
    """A shell word for the path. Variables that only the batch system sets are left to the node."""

    def word(name: str) -> str:
        value = own.get(name, shared.get(name))
        return _value_of(name) if value is None else quote(value)

    return with_variables(pattern, word, quote)


def _in_files(cases: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Runs of launches as the branches of a `case`, each run with its first slot."""
    first, text = 0, ""
    for slot, case in cases:
        if text and len(text) + len(case) > _FILE_SIZE:
            yield first, text
            first, text = slot, ""
        text += f"{slot}) {case};;\n"
    yield first, text


def _variables(variables: Mapping[str, str]) -> str:
    return " ".join(quote(f"{name}={value}") for name, value in variables.items())


def _hundredths(seconds: float | None) -> str:
    """For the frame's clock, since a shell has only whole numbers."""
    return "" if seconds is None else str(math.ceil(seconds * 100))


def _value_of(name: str | None, default: str = "") -> str:
    if name is not None and not re.fullmatch(_NAME, name):
        raise ValueError(f"{name!r} is not the name of a shell variable")
    return "" if name is None else f'"${{{name}:-{default}}}"'


def _save(path: str, text: str, mode: int = 0o600) -> None:
    if "\0" in text:  # A shell would drop it, and run something else than was asked for.
        raise ValueError("a command, path or variable contains a NUL character")
    replace_file(path, text.encode(), mode)
    progress()
