"""The files that a script's output goes to."""

import os
import re
from typing import NamedTuple

from jobd.drivers.pbsfamily.dialect import Dialect, Options, Submitter
from jobd.wire.placeholders import INDEX, escape, variable

# The job description sets these to the native name, and to the number that starts the native id.
NAME, NUMBER = "JOBD_PBS_NAME", "JOBD_PBS_ID"
# For a job that is no script. It may share the system's number with others, so jobd's is used.
PACKED_NAMES = (
    f"{variable('PBS_JOBNAME')}.o{variable('JOBD_ID')}",
    f"{variable('PBS_JOBNAME')}.e{variable('JOBD_ID')}",
)


class Outputs(NamedTuple):
    stdout: str | None
    stderr: str | None
    joined: str | None  # The stream, `o` or `e`, whose file takes both.
    append: bool


def usual_name(stream: str, index: str | None, dialect: Dialect) -> str:
    """For the stream `o` or `e`. `index` is the placeholder for that of an array's job."""
    suffix = dialect.index_separator + index if index else ""
    return f"{variable(NAME)}.{stream}{variable(NUMBER)}{suffix}"


def name_in_a_folder(stream: str, index: str | None, dialect: Dialect) -> str:
    if dialect.keeps_spool_names:
        return variable("PBS_JOBID") + (".OU" if stream == "o" else ".ER")
    return usual_name(stream, index, dialect)


def take(
    given: Options, dialect: Dialect, who: Submitter, workdir: str | None, array: bool
) -> Outputs:
    index = INDEX if array else None
    join, keep = given.pop("-j", "n"), given.pop("-k", "n")
    if join not in ("n", "oe", "eo"):
        raise ValueError(f"#PBS -j takes oe, eo or n, and not {join!r}")
    if not re.fullmatch("n|[oed]+", keep):
        raise ValueError(f"#PBS -k takes n, or some of o, e and d, and not {keep!r}")
    home, start = escape(who.home or ""), escape(workdir or "")

    def path(stream: str) -> str | None:
        named = given.pop(f"-{stream}", None)
        usual = usual_name(stream, index, dialect)
        if stream in keep and "d" not in keep and who.home:
            return os.path.join(home, usual)
        if not named:
            # A working directory of the job's own is removed, so the job's log serves there.
            return workdir and os.path.join(start, usual)
        # The host in `host:path` is the one that the output would have been copied to.
        local = re.sub(r"^[\w.-]+:", "", named)
        base = start if local == named else home
        if not local:
            return os.path.join(base, usual)
        if local.endswith("/"):
            name = name_in_a_folder(stream, index, dialect)
            return os.path.join(base, dialect.output_path(local, False), name)
        if local == os.devnull:
            return local
        return os.path.join(base, dialect.output_path(local, array))

    paths = {stream: path(stream) for stream in "oe"}
    append = "d" in keep  # Only a file that is copied into place replaces what was there.
    if join == "n":
        return Outputs(paths["o"], paths["e"], None, append)
    return Outputs(paths[join[0]], paths[join[0]], join[0], append)
