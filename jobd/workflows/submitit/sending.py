"""Submitting functions.

submitit names a job's files after its id, which is known only once the job is stored. So the jobs
are stored on hold, and released when their files are in place.
"""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from submitit.core.utils import DelayedSubmission, FailedSubmissionError, JobPaths

from jobd.client import sharing, waiting
from jobd.client.api import Client
from jobd.client.discovery import Sharing
from jobd.client.steps import run
from jobd.client.surroundings import in_callers_place
from jobd.wire import placeholders
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Cancel, Spec
from jobd.wire.states import Reason
from jobd.wire.units import format_ids
from jobd.workflows.submitit import launcher, parameters
from jobd.workflows.submitit.executor import JobdExecutor
from jobd.workflows.submitit.job import JobdJob
from jobd.workflows.submitit.parameters import Terms
from jobd.workflows.submitit.watcher import FOLDER_LABEL

_NOT_SHARED = "submitit passes functions and results through its folder, which {} cannot see"


def send(executor: JobdExecutor, calls: Sequence[DelayedSubmission]) -> list[JobdJob[Any]]:
    """Submits all of them or none."""
    terms, spec = parameters.read(executor.parameters)
    has_own_retries = executor.parameters.get("retries") is not None or spec.retry_on
    if not has_own_retries and all(hasattr(call.function, "checkpoint") for call in calls):
        spec = _with_reruns(spec, executor.max_num_timeout)
    home = JobPaths.get_first_id_independent_folder(executor.folder)
    home.mkdir(parents=True, exist_ok=True)
    unique = uuid.uuid4().hex
    script = home / f".submission_file_{unique}.sh"
    pickles = [home / f".{unique}_{at}.pkl" for at in range(len(calls))]
    try:
        _dump(executor, terms, calls, pickles)
        client = Client()
        spec = _placed(client, _completed(spec, terms, executor.folder, script, len(calls)))
        ids = [job.id for job in client.submit_many([replace(spec, hold=True)])]
        try:
            uses_srun = _uses_srun(client, ids[0], spec)
            places = [JobPaths(executor.folder, str(number)) for number in ids]
            for paths in places:
                _check_unused(paths)
            script.write_text(_script(executor, terms, uses_srun))
            for paths, pickle in zip(places, pickles, strict=True):
                paths.move_temporary_file(pickle, "submitted_pickle")
                paths.submission_file.symlink_to(script)
            if not spec.hold:
                _release(client, ids)
        except BaseException:
            with suppress(JobdError):
                client.apply(ids, Cancel(message="its submission by submitit did not finish"))
            raise
    except JobdError as error:
        raise FailedSubmissionError(error.message) from error
    finally:
        for pickle in pickles:
            pickle.unlink(missing_ok=True)
    tasks, socket = range(terms.nodes * terms.tasks_per_node), client._link.address.socket
    return [JobdJob(executor.folder, str(number), tasks, socket) for number in ids]


def _with_reruns(spec: Spec, count: int) -> Spec:
    """While the daemon is away nobody gives notice, so such a job is ended at its limit."""
    return replace(spec, retries=min(max(count, 0), 1000), retry_on=(Reason.TIME_LIMIT,))


def _dump(
    executor: JobdExecutor, terms: Terms, calls: Sequence[DelayedSubmission], paths: list[Path]
) -> None:
    size = 0
    for call, path in zip(calls, paths, strict=True):
        call.set_timeout(round(terms.timeout_min), executor.max_num_timeout)
        call.dump(path)
        size += path.stat().st_size
        if size > executor.max_pickle_size_gb * 2**30:
            raise FailedSubmissionError(
                f"the functions and their arguments take over {executor.max_pickle_size_gb} GB "
                "when pickled; pass paths instead, or raise jobd_max_pickle_size_gb"
            )


def _completed(spec: Spec, terms: Terms, folder: Path, script: Path, count: int) -> Spec:
    def log(stream: str) -> str:
        *parts, last = f"{folder}/%j_0_log.{stream}".split("%j")
        pieces = [*((part, "id") for part in parts), (last, None)]
        return placeholders.spelled(pieces, placeholders.ALL)

    is_limited = count > terms.array_parallelism or spec.max_running_key
    return replace(
        spec,
        command=("bash", str(script)),
        stdout=log("out"),
        stderr=log("out" if terms.stderr_to_stdout else "err"),
        array=f"0-{count - 1}" if count > 1 else None,
        max_running=terms.array_parallelism if is_limited else None,
        labels=spec.labels | {"tool": "submitit", FOLDER_LABEL: str(folder)},
    )


def _placed(client: Client, spec: Spec) -> Spec:
    if run(sharing.of(client._link)) == Sharing.NONE:
        raise FailedSubmissionError(_NOT_SHARED.format("the daemon's host"))
    return run(in_callers_place(client._link, spec))


def _uses_srun(client: Client, number: int, spec: Spec) -> bool:
    """Only now is it known which backend has the job, and so whether that can run it."""
    view = client.job(number).show()
    if view.batch is None:
        # It would not say when a notice is for the time limit, so a job could run again for ever.
        raise JobdError(Code.UNSUPPORTED, "the daemon is too old for submitit; restart it")
    [backend] = (each for each in client.backends() if each.name == view.backend)
    if backend.remote:
        raise FailedSubmissionError(_NOT_SHARED.format(f"the remote backend {backend.name}"))
    if backend.driver != "slurm" and (spec.nodes or 1) > 1:
        raise FailedSubmissionError(
            f"nodes: only Slurm can start tasks on several, and {backend.name} is not Slurm"
        )
    return backend.driver == "slurm" and spec.tasks is not None


def _check_unused(paths: JobPaths) -> None:
    """Every daemon counts from 1, and Slurm and submitit's local executor have ids of their own."""
    for path in (paths.submitted_pickle, paths.result_pickle, paths.submission_file, paths.stdout):
        if os.path.lexists(path):
            raise FailedSubmissionError(
                f"{path} is left from another job with the id {paths.job_id}, and would be "
                "overwritten; give the executor another folder"
            )


def _script(executor: JobdExecutor, terms: Terms, uses_srun: bool) -> str:
    plan = launcher.Plan(
        str(executor.folder), terms.nodes, terms.tasks_per_node, terms.cpus_per_task or 1,
        terms.stderr_to_stdout, uses_srun, terms.signal_delay_s,
    )  # fmt: skip
    return launcher.script(executor.python, terms.setup, plan)


def _release(client: Client, ids: list[int]) -> None:
    """It outlasts any outage, or the jobs would stay held. A repeat only meets released jobs."""
    link, select = client._link.persisting(), {"ids": format_ids(ids)}
    for result in run(waiting.change(link, "release", select, {}, repeatable=True)):
        if result.error and result.error.code is not Code.WRONG_STATE:
            raise JobdError(result.error.code, result.error.message)
