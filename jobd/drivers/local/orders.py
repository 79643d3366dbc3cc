"""Putting a launch into a runner's terms."""

import os
import signal
from shlex import quote

from msgspec.structs import asdict, replace

from jobd.drivers.containers import ContainerSettings, contained
from jobd.drivers.contract import Action, DriverError, Submission, Verb
from jobd.drivers.local.pool import Sender
from jobd.drivers.local.protocol import Order
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import with_variables

VERBS = frozenset({Verb.CANCEL, Verb.SUSPEND, Verb.RESUME, Verb.SIGNAL, Verb.MODIFY, Verb.START})
ONLY_THE_LIMIT = "modify anything but a running job's time limit"
SIGNALS = {name.removeprefix("SIG"): int(each) for name, each in signal.Signals.__members__.items()}


def sender_of(submission: Submission) -> Sender:
    group = submission.resources.group
    return Sender(submission.uid, group, submission.user, submission.rank, submission.priority)


def request_for(action: Action) -> dict[str, object] | None:
    """The message that asks a runner for it, short of the attempt. None if there is none."""
    match action.verb:
        case Verb.SUSPEND | Verb.RESUME:
            return {"kind": str(action.verb)}
        case Verb.SIGNAL if action.signal == "URG":
            return {"kind": "look"}
        case Verb.SIGNAL:
            if action.signal not in SIGNALS:
                raise DriverError(f"there is no signal named {action.signal}")
            return {"kind": "signal", "number": SIGNALS[action.signal]}
        case Verb.MODIFY:
            changed = {name for name, value in asdict(action.resources).items() if value}
            if changed == {"time_limit"} and not action.native:
                return {"kind": "limit", "seconds": action.resources.time_limit}
    return None


def make_order(submission: Submission, launch: Launch, settings: ContainerSettings) -> Order:
    """The pool adds its devices when it starts."""
    if launch.stdin:
        source = with_variables(launch.stdin, lambda name: f'"${name}"', quote)
        launch = replace(
            launch, argv=("/bin/sh", "-c", f'exec "$@" <{source}', "jobd", *launch.argv)
        )
    if launch.first_on_path:
        usual = (submission.environments[launch.environment] | launch.env).get("PATH", os.defpath)
        launch = replace(launch, env=launch.env | {"PATH": f"{launch.first_on_path}:{usual}"})
    launch = contained(launch, submission, settings)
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
        env=launch.env,
        cpus=submission.resources.all_cpus,
        memory=submission.resources.memory or 0,
        devices=(),
        time_limit=submission.resources.time_limit,
        kill_grace=float(settings.kill_grace),
        notice_signal=SIGNALS.get(launch.notice_signal or ""),
    )
