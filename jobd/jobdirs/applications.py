"""Running an application's wrapper scripts, as the job's owner, where the job runs its command."""

import math
import os
import re
from contextlib import suppress
from html import unescape

from msgspec import Struct

from jobd.host import commands
from jobd.host.agent import progress
from jobd.host.users import login_environment
from jobd.jobdirs import stamp
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.markerfiles import EXITED, KILLED
from jobd.jobdirs.records import Purpose, WrapperOutput

OPTIONAL_SCRIPTS = ("checkJob", "killJob", "jobUsage")
LAST_USAGE = ".usage"  # In the job directory: what jobUsage last printed.

_LONGEST_STATUS = 4096
_MOST_REPORTS = 256


class ScriptFailed(Exception):
    pass


class WrapperCall(Struct, frozen=True):
    purpose: Purpose
    job: int
    token: str
    folder: str
    cwd: str


def find_script(folder: str, name: str) -> str | None:
    """The executable called `name`, with any extension or none."""
    for entry in sorted(os.listdir(folder)):
        path = os.path.join(folder, entry)
        named = re.fullmatch(rf"{re.escape(name)}(\.[A-Za-z0-9]+)?", entry)
        if named and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _run_script(folder: str, name: str, workdir: str, env: dict[str, str], timeout: float) -> str:
    """Its output. Raises FileNotFoundError if there is no such script, or else ScriptFailed."""
    script = find_script(folder, name)
    if script is None:
        raise FileNotFoundError(f"{folder} has no {name} script")
    argv = ["/bin/sh", "-c", 'cd "$1" && exec "$0"', script, workdir]
    done = commands.run(argv, env, timeout, "")
    if not isinstance(done, commands.Completed):
        raise ScriptFailed(f"{name}: {done.message}")
    if done.status != 0:
        raise ScriptFailed(f"{name} exited with {done.status}: {done.stderr.strip()[-500:]}")
    return done.stdout


def parse_reports(text: str) -> dict[str, float]:
    """`<UsageReport>`s, by metric: cumulative ones add up, and of others the last counts."""
    values: dict[str, float] = {}
    for attributes, body in re.findall(r"<UsageReport\b([^<>]*)>([^<]*)</UsageReport\s*>", text):
        named = {
            k: unescape(v) for k, _, v in re.findall(r"""(\w+)\s*=\s*(["'])(.*?)\2""", attributes)
        }
        metric = named.get("metric", "")[:1024]
        try:
            value = float(body)
        except ValueError:
            raise ScriptFailed(f"the usage report for {metric!r} is not a number") from None
        value += values.get(metric, 0) if named.get("type") == "cumulative" else 0
        if metric and math.isfinite(value) and (metric in values or len(values) < _MOST_REPORTS):
            values[metric] = value
    return values


def run_wrappers(layout: Layout, asked: WrapperCall, timeout: float) -> WrapperOutput:
    stamp.verify(layout.root, layout.stamp)
    job_dir = layout.job_dir(asked.job, asked.token)
    env = login_environment(layout.uid) | {
        "JOBD_ID": str(asked.job),
        "JOBD_DIR": job_dir,
        "JOBD_WORKDIR": layout.workdir(asked.job),
        "JOBD_ATTRS": layout.attrs(asked.job),
        "JOBD_APPLICATION_DIR": asked.folder,
    }
    troubles: list[str] = []

    def output(name: str) -> str | None:
        progress()
        try:
            return _run_script(asked.folder, name, asked.cwd, env, timeout)
        except FileNotFoundError:
            return None
        except ScriptFailed as error:
            troubles.append(str(error))
            return None

    if asked.purpose is Purpose.KILL:
        if not find_script(asked.folder, "killJob") or EXITED in os.listdir(job_dir):
            return WrapperOutput()
        # First, since a job that obeys may exit 0, and that must not look like success.
        os.close(os.open(f"{job_dir}/{KILLED}", os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
        return WrapperOutput(output("killJob") is not None, trouble=next(iter(troubles), None))
    status = output("checkJob")
    try:
        reports = parse_reports(usage := output("jobUsage") or "")
        if reports:
            with suppress(OSError):  # Only a connector reads it.
                replace_file(f"{job_dir}/{LAST_USAGE}", usage.encode())
    except ScriptFailed as error:
        reports, troubles = {}, [*troubles, str(error)]
    status = status and " ".join(status.split())[:_LONGEST_STATUS]  # An attribute is one line.
    return WrapperOutput(False, status, reports, "; ".join(troubles) or None)
