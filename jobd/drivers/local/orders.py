"""Putting a launch into a runner's terms."""

import signal

from jobd.drivers.containers import contained
from jobd.drivers.contract import Submission
from jobd.drivers.local.protocol import Order
from jobd.drivers.local.settings import LocalSettings
from jobd.drivers.local.slots import Share
from jobd.jobdirs.records import Launch

SIGNALS = {name.removeprefix("SIG"): int(each) for name, each in signal.Signals.__members__.items()}


def make_order(
    submission: Submission, launch: Launch, share: Share, settings: LocalSettings
) -> Order:
    launch = contained(launch, submission, settings)
    env = launch.env
    if settings.gpus:
        env = env | {"CUDA_VISIBLE_DEVICES": ",".join(share.devices)}
    return Order(
        kind="run",
        job=launch.job,
        token=submission.token,
        dir=submission.layout.job_dir(launch.job, submission.token),
        attrs=submission.layout.attrs(launch.job),
        argv=launch.argv,
        cwd=launch.cwd,
        stdout=launch.stdout,
        stderr=launch.stderr,
        truncate=launch.truncate,
        makes_folders=launch.makes_folders,
        umask=0o022 if launch.umask is None else launch.umask,
        limits=launch.limits,
        env=env,
        cpus=share.cpus,
        memory=share.memory,
        devices=share.devices,
        time_limit=submission.resources.time_limit,
        kill_grace=float(settings.kill_grace),
        notice_signal=SIGNALS.get(launch.notice_signal or ""),
    )
