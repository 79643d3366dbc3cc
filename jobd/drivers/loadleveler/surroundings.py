"""What a step finds on its node: LoadLeveler's own variables, its limits and its warning."""

import re
from collections.abc import Mapping
from shlex import quote

from jobd.drivers.batch import native_name
from jobd.drivers.contract import Submission
from jobd.drivers.loadleveler import keywords, request
from jobd.drivers.loadleveler.scripts import (
    JOB_NUMBER,
    LEFT_OUT,
    NUMBERED_NAME,
    SCHEDD,
    SCHEDD_HOST,
)
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.jobdirs.frame import USUAL_LIMITS, FrameSettings
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import with_variables

_HOST, _HOSTS = "JOBD_LOADL_HOST", "JOBD_LOADL_HOSTS"
# The variable is unset for a large step, older releases have no file, and on a Blue Gene neither
# holds hosts. A `?` tells jobd that the nodes are not known. Nothing says which of several has
# the script, so the frame then gives its own host name.
_FIND_HOSTS = r"""
jobd_hosts=$(cat "${LOADL_HOSTFILE:-/dev/null}") || jobd_hosts=
jobd_hosts=$(echo $(printf '%s\n' $jobd_hosts ${LOADL_PROCESSOR_LIST-} | sort -u))
case ${LOADL_STEP_TYPE-}:$jobd_hosts in BLUE*) jobd_hosts= ;; PARALLEL:) jobd_hosts='?' ;; esac
case $jobd_hosts in *[' ?']*) jobd_host= ;; *) jobd_host=$jobd_hosts ;; esac
"""


def job_name(submission: Submission) -> str:
    """The value for the keyword. llsubmit fills in the number, and must find no other variable."""
    unsafe = r'[$\\#"]|^ | $'
    if numbered := _numbered_name(submission.launches[0]):
        return "$(jobid)".join(re.sub(unsafe, "_", part) for part in numbered.split("$(jobid)"))
    return native_name(submission, unsafe)


def _numbered_name(launch: Launch) -> str | None:
    """None also where the spec has given the job another name than the script did."""
    numbered = launch.notes.get(NUMBERED_NAME, "")
    return numbered if numbered and numbered.replace("$(jobid)", "") == launch.name else None


def job_variables(launch: Launch) -> dict[str, str]:
    # Scripts often begin with `cd $LOADL_STEP_INITDIR`, and the step starts in `/`.
    named = {} if _numbered_name(launch) else {"LOADL_JOB_NAME": launch.name}
    return {"LOADL_STEP_INITDIR": launch.cwd, **named}


def setup(submission: Submission, site: LoadLevelerSettings) -> list[str]:
    launch, asked = submission.launches[0], request.stated(submission.resources, site)
    files = {"IN": launch.stdin or "/dev/null", "OUT": launch.stdout, "ERR": launch.stderr}
    return [
        "jobd_job=${LOADL_STEP_ID%.*}",
        *_FIND_HOSTS.strip().splitlines(),
        f"export {JOB_NUMBER}=${{jobd_job##*.}} {SCHEDD}=${{jobd_job%.*}}",
        f"export {SCHEDD_HOST}=${{jobd_job%%.*}}",
        f'export {_HOST}="$jobd_host" {_HOSTS}="$jobd_hosts"',
        f"export LOADL_STEP_NAME={_word(asked.get('step_name', '0'))}",
        *(f"export LOADL_STEP_{name}={_word(path)}" for name, path in files.items()),
    ]


def _word(text: str) -> str:
    """For the shell, from text with `{env:NAME}`. After a line break, llsubmit would read on."""
    return with_variables(text.replace("\n", "?"), lambda name: f'"${{{name}-}}"', quote)


def frame_settings(
    submission: Submission, site: LoadLevelerSettings, llsubmit_env: Mapping[str, str]
) -> FrameSettings:
    asked = request.stated(submission.resources, site)
    left_out = submission.launches[0].notes.get(LEFT_OUT, "").split()
    copies_all = keywords.COPY_ALL in submission.resources.directives
    return FrameSettings(
        kill_grace=float(site.kill_grace),
        poll_interval=float(site.poll_interval),
        slot_variable=None,
        node_variable=_HOST,
        nodes_variable=_HOSTS,
        forward_signals=True,
        unset=(JOB_NUMBER, SCHEDD, SCHEDD_HOST, _HOST, _HOSTS, *left_out),
        follow_suspension=True,
        limits=tuple(
            name
            for keyword, name in keywords.LIMITS.items()
            if (keywords.is_copied(asked[keyword]) if keyword in asked else name in USUAL_LIMITS)
        ),
        baseline=dict(llsubmit_env) if copies_all else None,
        # The second of the two is the soft limit.
        warning=("XCPU", "XCPU") if "," in asked.get("wall_clock_limit", "") else None,
    )
