"""What runs on the node around the frame."""

import os
import re
import shlex
from collections.abc import Sequence

from jobd.drivers.pbsfamily import outputs

NAME, NAMES = "JOBD_PBS_NODE", "JOBD_PBS_NODES"
RERUN, MESSAGES = "JOBD_PBS_RERUN", "JOBD_PBS_MESSAGES"
FOR_THE_FRAME = (NAME, NAMES, RERUN, MESSAGES, outputs.NAME, outputs.NUMBER)
# The server's names for the hosts need not be their own. The file repeats one for each rank.
# `exec` would fail on a huge list, so it is cut at a length that the frame rejects as too long.
NAMING_THE_NODES = (
    f'[ ! -r "${{PBS_NODEFILE-}}" ] || export {NAME}="$(head -n 1 "$PBS_NODEFILE")"'
    f' {NAMES}="$(uniq "$PBS_NODEFILE" | paste -s -d , - | cut -c 1-100000)"'
)
# The node has put `-S` there, and a job that was submitted with that would bear this one's mark.
RESTORING_THE_SHELL = 'export SHELL="${PBS_O_SHELL:-/bin/sh}"'
FINDING_THE_MESSAGES = f'export {MESSAGES}="$(readlink /proc/$$/fd/2)"'

# The node gives the script's path to a shell, sends that shell every signal that the job gets, and
# kills the job when it dies. So a login shell would turn any warning into the job's end.
SHELL = """#!/bin/sh
trap : HUP INT QUIT USR1 USR2 ALRM XCPU XFSZ
# This runs once the script has left, and keeps the exit status that a deleted job has.
trap 'trap - TERM; kill $$' TERM
# Torque built with --enable-shell-use-argv gives the path as an argument, and no input.
if [ $# -gt 0 ]; then /bin/sh "$@"; else eval "$(cat)"; fi
"""
LOGIN_SHELL = "/bin/sh"  # For where that cannot be used.


def shell_for(path: str) -> str:
    """The path at which `SHELL` was saved, if `qsub -S` can carry that."""
    return path if re.fullmatch(r"[\w./+-]+", path, re.ASCII) else LOGIN_SHELL


def naming_the_output(name: str) -> str:
    number = "${PBS_JOBID%%[!0-9]*}"
    return f'export {outputs.NAME}={shlex.quote(name)} {outputs.NUMBER}="{number}"'


_BOURNE_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "ksh93", "mksh", "zsh")
_OTHER_SHELLS = ("csh", "tcsh", "fish")
# csh takes no option beside -l, and has its own quoting, so the words go in variables.
_BY_INPUT = """\
jobd_line=$1 jobd_count=0
shift
for jobd_word; do
    export "JOBD_PBS_WORD$((jobd_count += 1))=$jobd_word"
    jobd_line="$jobd_line \\"\\$JOBD_PBS_WORD$jobd_count\\""
done
exec "$0" -l <<END
$jobd_line
END
"""


def after_login(shell: str, argv: Sequence[str], sandbox: bool) -> tuple[str, ...]:
    """The command, run by a login shell as a script is, which gives it its PATH and `module`."""
    line = 'cd "$PBS_JOBDIR" && exec' if sandbox else "exec"
    if os.path.basename(shell) in _BOURNE_SHELLS:
        # Any other shell in between could drop the functions that bash exports.
        return shell, "-l", "-c", f'{line} "$@"', shell, *argv
    if os.path.basename(shell) in _OTHER_SHELLS:
        return "/bin/sh", "-c", _BY_INPUT, shell, line, *argv
    return tuple(argv)
