"""From a stored description to the paths, arguments and variables of one attempt."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.json import decode

from jobd.drivers import as_if_slurm
from jobd.drivers.base import Driver
from jobd.drivers.contract import Submission
from jobd.drivers.local.protocol import WORKER_SIZE
from jobd.drivers.workers import sizes
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import ArrayFacts, Launch
from jobd.state.job import Description, Surroundings
from jobd.state.reads import Content, Recipe
from jobd.supervisor.common.messages import Parcel
from jobd.wire.placeholders import VARIABLE, escape, with_numbers, words_in
from jobd.wire.spec import WORKER_LABEL

# jobd sets these for every job, so an enclosing job's values must not be inherited.
OWN_VARIABLES = frozenset(
    f"JOBD_{name}"
    for name in (
        "ID",
        "ATTEMPT",
        "DIR",
        "WORKDIR",
        "ATTRS",
        "INDEX",
        "TOKEN",
        "APPLICATION_DIR",
        "WORKER_TOKEN",
        "PYTHON",
        "LIBRARY",
        "NATIVE_SLURM",
        "SLURM_ID",
        "SLURM_JOB",
        "SLURM_CONF",
    )
)


class Paths(NamedTuple):
    workdir: str
    cwd: str
    stdout: str
    stderr: str
    stdin: str | None


def paths(layout: Layout, job: int, attempt: int, index: int | None, of: Description) -> Paths:
    workdir = layout.workdir(job)
    cwd = of.cwd or workdir

    def filled(named: str) -> str:
        return os.path.join(escape(cwd, VARIABLE), with_numbers(named, job, attempt, index))

    stdout = filled(of.stdout) if of.stdout else layout.log(job, attempt, "out")
    stderr = filled(of.stderr) if of.stderr else layout.log(job, attempt, "err")
    return Paths(workdir, cwd, stdout, stderr, of.stdin and filled(of.stdin))


def submission(
    parcel: Parcel, layout: Layout, content: Content, login: Mapping[str, str]
) -> Submission:
    """`login` lies under each job's own variables."""

    @cache
    def variables_in(digest: str) -> dict[str, str]:
        return decode(content.blobs[digest], type=dict[str, str])

    @cache
    def surroundings_in(digest: str | None) -> Surroundings:
        return decode(content.blobs[digest], type=Surroundings) if digest else Surroundings()

    launches = []
    for job, attempt in parcel.jobs:
        recipe = content.jobs[job]
        index, description, policy = recipe.array_index, recipe.description, recipe.policy
        where = paths(layout, job, attempt, index, description)
        script = (layout.script(job, parcel.token),) if description.script else ()
        command, own = description.command, variables_in(description.env) if description.env else {}
        if description.templated:
            command = tuple(with_numbers(word, job, attempt, index) for word in command)
            own = {name: with_numbers(text, job, attempt, index) for name, text in own.items()}
        env = {
            "PWD": where.cwd,
            **own,
            "JOBD_ID": str(job),
            "JOBD_ATTEMPT": str(attempt),
            "JOBD_DIR": layout.job_dir(job, parcel.token),
            "JOBD_WORKDIR": where.workdir,
            "JOBD_ATTRS": layout.attrs(job),
            "JOBD_TOKEN": f"{job}-{parcel.token}",
        }
        if index is not None:
            env["JOBD_INDEX"] = str(index)
        if description.application is not None:
            env["JOBD_APPLICATION_DIR"] = description.application
        array = description.array and ArrayFacts(recipe.array_id or job, *description.array)
        surroundings = surroundings_in(description.surroundings)
        if is_worker := WORKER_LABEL in description.labels:
            env[WORKER_SIZE] = sizes.as_told(parcel.resources)
        heeds_eviction = policy.preemptible or is_worker
        launches.append(
            Launch(
                job=job,
                attempt=attempt,
                index=index,
                argv=(*description.interpreter, *script, *command),
                cwd=where.cwd,
                stdout=where.stdout,
                stderr=where.stderr,
                truncate=attempt == 1 and _owns_its_outputs(description, index),
                environment=description.base_env,
                env=env,
                notice_signal=policy.notice_signal,
                eviction_grace=policy.grace if heeds_eviction else None,
                array=array,
                name=description.name,
                restarts=recipe.restarts,
                stdin=where.stdin,
                makes_folders=description.makes_folders,
                umask=surroundings.umask,
                limits=surroundings.limits,
                notes=description.notes,
            )
        )
        if (options := description.sbatch) is not None:
            launches[-1] = as_if_slurm.dressed(
                launches[-1], options, parcel.resources, parcel.user, layout
            )
    return Submission(
        token=parcel.token,
        layout=layout,
        resources=parcel.resources,
        priority=parcel.priority,
        launches=launches,
        environments={
            digest: {**login, **variables_in(digest)}
            for digest in dict.fromkeys(each.environment for each in launches)
        },
        user=parcel.user,
        rank=parcel.rank,
        slots=parcel.slots,
        most_running=parcel.most_running,
        worker=parcel.worker,
    )


def _owns_its_outputs(description: Description, index: int | None) -> bool:
    """Whether emptying the files that the caller named could not wipe a sibling's output."""
    named = {description.stdout or os.devnull, description.stderr or os.devnull} - {os.devnull}
    distinct = all(words_in(path, r"id|index|env:\w*ID") for path in named)
    return bool(named) and not description.append and (index is None or distinct)


def slots(driver: Driver, recipes: Sequence[Recipe]) -> Sequence[int] | None:
    """For one submission's jobs, unless their slots are to be their positions."""
    indices = [each.array_index for each in recipes if each.array_index is not None]
    of_one_array = indices and len({each.array_id for each in recipes}) == 1
    return driver.slots_for(indices) if of_one_array else None
