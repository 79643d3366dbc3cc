"""Running a launch's command under Apptainer or Singularity."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.contract import Submission
from jobd.jobdirs.records import Launch

# The runtime and the job's GPUs are known only on the node. The first two arguments are the
# runtime, if the backend names one, and its option for GPUs. It runs among the job's variables,
# so its own have a prefix.
_START = """\
jobd_runtime=${1:-$(command -v apptainer || command -v singularity)} jobd_gpu=$2
shift 2
[ "$jobd_runtime" ] || { echo "jobd: neither apptainer nor singularity is on PATH" >&2; exit 127; }
for jobd_name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES; do
    eval "jobd_devices=\\${$jobd_name-unset}"
    [ "$jobd_devices" != unset ] || continue
    export "APPTAINERENV_$jobd_name=$jobd_devices" "SINGULARITYENV_$jobd_name=$jobd_devices"
    [ -z "$jobd_devices" ] || [ -z "$jobd_gpu" ] || { set -- "$jobd_gpu" "$@" && jobd_gpu=''; }
done
exec "$jobd_runtime" exec "$@"
"""
# The image and the runtime decide these.
_NOT_FORCED = ("PWD", "HOME", "PATH")


class ContainerSettings(BackendSettings, frozen=True, kw_only=True):
    container_runtime: str | None = None
    container_options: tuple[str, ...] = ()
    container_gpu_option: str = "--nv"


def contained(launch: Launch, submission: Submission, settings: ContainerSettings) -> Launch:
    """Returns the launch unchanged unless its job names an image."""
    if (image := submission.resources.container) is None:
        return launch
    layout, gpu_option = submission.layout, settings.container_gpu_option
    folders = [
        launch.cwd, layout.workdir(launch.job), layout.job_dir(launch.job, submission.token),
        layout.attrs_folder, launch.env.get("JOBD_APPLICATION_DIR"),
    ]  # fmt: skip
    # The host's root would hide the whole image.
    bound = dict.fromkeys(os.path.normpath(folder) for folder in folders if folder)
    bound.pop("/", None)
    certain = bool(submission.resources.gpus and gpu_option)
    argv = (
        "/bin/sh", "-c", _START, "jobd", settings.container_runtime or "",
        *(("", gpu_option) if certain else (gpu_option,)), *settings.container_options,
        *(word for folder in bound for word in _bind(folder)),
        "--pwd", launch.cwd, image, *launch.argv,
    )  # fmt: skip
    return replace(launch, argv=argv, env=launch.env | dict(_forced(launch.env)))


def _bind(folder: str) -> tuple[str, str]:
    """The older option cannot carry every path."""
    if not re.search(r"""[,:"\\]""", folder):
        return "--bind", folder
    quoted = folder.replace('"', '""')
    return "--mount", f'type=bind,"source={quoted}","destination={quoted}"'


def _forced(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The job's own variables get past `--cleanenv`. The frame finds its processes by one."""
    for runtime in ("APPTAINER", "SINGULARITY"):
        yield f"{runtime}_NO_EVAL", "1"  # Or a shell would expand their values.
        for name, value in env.items():
            if name not in _NOT_FORCED and name.isidentifier():
                yield f"{runtime}ENV_{name}", value
