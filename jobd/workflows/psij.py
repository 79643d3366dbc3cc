"""The PSI/J executor named `jobd`. PSI/J loads it by way of `psij-descriptors`."""

import os
import pwd
from datetime import datetime
from functools import partial
from typing import Any

import psij
from psij import InvalidJobException, JobState, JobStatus, SubmitException

from jobd.client.api import Client
from jobd.client.connection import ReplyLost
from jobd.client.follower import Follower
from jobd.client.retrying import is_temporary
from jobd.client.steps import run
from jobd.client.surroundings import in_callers_place
from jobd.wire.decoding import convert
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Selector, Spec
from jobd.wire.states import FINAL, State
from jobd.wire.views import JobView

_LABELS = {"tool": "psij"}
_PREFIX = "jobd."
_ENDS = {State.SUCCEEDED: JobState.COMPLETED, State.CANCELLED: JobState.CANCELED}


class JobdExecutor(psij.JobExecutor):
    """`url` is the path of a daemon's socket. Without it, one is found or started as usual."""

    def __init__(self, url: str | None = None, config: psij.JobExecutorConfig | None = None):
        super().__init__(url, config or psij.JobExecutorConfig())
        self._client = Client(url.removeprefix("unix://") if url else None)
        self._follower = Follower(self._client)

    def submit(self, job: psij.Job) -> None:
        wanted = self._check_job(job)
        try:
            number = self._client.submit(self._spec(job, wanted)).id
        except (JobdError, ValueError) as error:
            job.executor = None  # It is still new, and may be submitted again.
            if isinstance(error, JobdError) and error.code is not Code.INVALID:
                raise _trouble(error) from error
            raise InvalidJobException(str(error), error) from error
        job._native_id = number
        self._set_job_status(job, JobStatus(JobState.QUEUED))
        self._follower.watch({number: partial(self._update, job)})

    def cancel(self, job: psij.Job) -> None:
        """Returns once the request is stored. The job is CANCELED when it is confirmed gone."""
        if job.native_id is None:
            raise SubmitException("the job has not been submitted")
        if not job.status.final:
            try:
                self._client.job(int(job.native_id)).apply(Cancel())
            except JobdError as error:
                raise _trouble(error) from error

    def attach(self, job: psij.Job, native_id: str) -> None:
        if job.status.state != JobState.NEW or job.executor is not None:
            raise InvalidJobException("only a new job can be attached")
        if not (native_id.isascii() and native_id.isdecimal() and len(native_id) <= 18):
            raise InvalidJobException(f"{native_id!r} is not the id of a jobd job")
        job.executor, job._native_id = self, native_id
        self._follower.watch({int(native_id): partial(self._update, job)})

    def _spec(self, job: psij.Job, wanted: psij.JobSpec) -> Spec:
        if not wanted.executable:
            raise ValueError("the job has no executable")
        fields: dict[str, Any] = _demands(wanted)
        fields |= {
            "name": wanted.name,
            "cwd": wanted.directory and os.path.expanduser(wanted.directory),
            "env": wanted.environment or {},
            "base_env": None if wanted.inherit_environment else {},
        }
        if wanted.launcher == "srun":
            # It runs a plain srun, which in Slurm 22.05 does not take this from the allocation.
            fields["env"] = {"SRUN_CPUS_PER_TASK": str(fields["cpus"])} | fields["env"]
        if wanted.launcher or wanted.pre_launch or wanted.post_launch or wanted.stdin_path:
            launcher = self._get_launcher(wanted.launcher or "single")
            fields["command"] = launcher.get_launch_command(job)
        else:
            # With no launcher in between, output that has no path stays in `jobd logs`.
            fields["command"] = [wanted.executable, *(wanted.arguments or ())]
            fields["stdout"] = wanted.stdout_path and str(wanted.stdout_path)
            fields["stderr"] = wanted.stderr_path and str(wanted.stderr_path)
        for name, value in (wanted.attributes.custom_attributes or {}).items():
            if name.startswith(_PREFIX):
                fields[name.removeprefix(_PREFIX)] = value
        spec = convert(fields, Spec)
        spec.labels = spec.labels | _LABELS
        return run(in_callers_place(self._client._link, spec))

    def _update(self, job: psij.Job, view: JobView | None) -> None:
        """PSI/J's states only move forward, so a job that waits for a retry stays ACTIVE."""
        if view is None:
            message = f"jobd has no job {job.native_id}"
            self._set_job_status(job, JobStatus(JobState.FAILED, message=message))
            return
        self._set_job_status(job, JobStatus(JobState.QUEUED, _seconds(view.submitted_at)))
        if view.started_at is not None or view.retries_used:
            self._set_job_status(job, JobStatus(JobState.ACTIVE, _seconds(view.started_at)))
        if view.state in FINAL:
            status = JobStatus(
                _ENDS.get(view.state, JobState.FAILED),
                _seconds(view.ended_at),
                view.message,
                view.exit_code,
                {"state": view.state, "reason": view.reason, "attempt": view.attempt},
            )
            self._set_job_status(job, status)

    def list(self) -> list[str]:
        """The caller's unfinished jobs that came through PSI/J, from any process."""
        unfinished = tuple(state for state in State if state not in FINAL)
        select = Selector(state=unfinished, labels=_LABELS, user=_user())
        try:
            return [str(view.id) for view in self._client.jobs(select)]
        except JobdError as error:
            raise _trouble(error) from error


def _demands(wanted: psij.JobSpec) -> dict[str, Any]:
    attributes, resources = wanted.attributes, wanted.resources
    if not isinstance(resources, psij.ResourceSpecV1):
        raise ValueError("its resources must be a ResourceSpecV1")
    if resources.exclusive_node_use or attributes.reservation_id:
        raise ValueError(
            "jobd has no word for exclusive_node_use or reservation_id; "
            "give the batch system's own option in the custom attribute jobd.native"
        )
    processes, nodes = resources.computed_processes_per_node, resources.computed_node_count
    cores, tasks = resources.cpu_cores_per_process or 1, resources.computed_process_count
    # These launchers ask the batch system where the processes are to run.
    spread = tasks > 1 and wanted.launcher not in (None, "single", "multiple")
    return {
        "tasks": tasks if spread else None,
        "cpus": cores if spread else processes * cores,
        "gpus": processes * (resources.gpu_cores_per_process or 0),
        "nodes": nodes if nodes > 1 or spread else None,
        "memory": f"{resources.memory}B" if resources.memory else None,
        "time_limit": f"{attributes.duration.total_seconds():f}s" if attributes.duration else None,
        "queue": attributes.queue_name,
        "account": attributes.account,
    }


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _user() -> str | None:
    """An administrator would otherwise be shown everyone's jobs."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None


def _trouble(error: JobdError) -> SubmitException:
    # After a lost reply the job may exist, so submitting it again is not known to be safe.
    transient = is_temporary(error) and not isinstance(error, ReplyLost)
    return SubmitException(error.message, error, transient)
