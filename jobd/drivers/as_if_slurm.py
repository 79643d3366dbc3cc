"""A job from the `sbatch` look-alike, which sees Slurm's variables with jobd's ids in them.

On a backend that is not Slurm, its options are put into jobd's own terms, as they are for a script
in a worker. That backend then sees a plain script.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from shlex import quote

from msgspec.structs import replace

from jobd.drivers.base import Driver
from jobd.drivers.contract import Origin, Vetting
from jobd.drivers.slurm import scripts, variables
from jobd.drivers.slurm.driver import SlurmDriver
from jobd.drivers.workers.scripts import inherited_at
from jobd.drivers.workers.systems.base import Standing, Unfit
from jobd.drivers.workers.systems.slurm import Slurm
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Launch
from jobd.wire.sbatch import syntax
from jobd.wire.sbatch.lookalikes import LOOK_ALIKES_FOLDER, NATIVE_SLURM, OWN_ID, raw_id
from jobd.wire.terms import Resources

_NODE = "localhost"  # The node is not known yet, and this is true on any.


def applies(driver: Driver, origin: Origin) -> bool:
    return origin.sbatch is not None and not isinstance(driver, SlurmDriver)


async def vet(driver: Driver, origin: Origin, resources: Resources, script: str) -> Vetting:
    """Raises ValueError to refuse the job on every backend."""
    wishes, can = scripts.read_script("", origin), driver.capabilities
    assert wishes is not None
    given = _by_name(origin.sbatch or ())
    lines = [
        each for each in wishes.directives if not each.startswith(("--exclusive", "--comment"))
    ]
    on_slurm = can.worker if isinstance(driver.context.parent, SlurmDriver) else None
    try:
        asked, ignored = Slurm(driver).demands(
            replace(resources, directives=tuple(lines)), on_slurm.size.native if on_slurm else ()
        )
    except Unfit as option:
        return Vetting(f"only Slurm itself can do as {option} says", wishes)
    tasks = asked.tasks and asked.tasks * (1 if "ntasks" in given else asked.nodes or 1)
    # Few scripts would notice that it failed, so the job would seem to have done its work.
    if max(tasks or 1, asked.nodes or 1) > 1 and re.search(r"(?m)^[^#\n]*\bsrun\b", script):
        return Vetting("only Slurm itself can start several tasks with srun", wishes)
    if tasks == 1 and "tasks" not in can.resources:
        tasks = None
    asked = wishes.added_to(replace(asked, directives=(), tasks=tasks))

    # This machine or a worker has no queues, and stands for the node that the job wants whole.
    if size := can.worker.size if can.worker else can.slots and Resources(cpus=can.slots):
        asked = replace(asked, queue=resources.queue)
        if "exclusive" in given:
            asked = replace(asked, cpus=max(asked.cpus or 1, size.all_cpus // (tasks or 1)))
    elif "exclusive" in given:
        ignored = [*ignored, "--exclusive"]
    if given.get("partition") not in (None, size.queue if size else asked.queue):
        ignored = [*ignored, f"--partition={given['partition']}"]

    notices = [f"backend {driver.context.name} ignores {', '.join(ignored)}"] if ignored else []
    wishes = replace(
        wishes,
        directives=(),
        notices=tuple(notices),
        inherited=inherited_at(driver, origin, wishes),
        makes_folders=True,
    )
    return replace(await driver.vet(asked, None), wishes=wishes, resources=asked)


def dressed(
    launch: Launch, options: tuple[str, ...], resources: Resources, user: str, layout: Layout
) -> Launch:
    """With the variables and the commands that such a job has on any backend, Slurm included."""
    array = launch.array.first_job if launch.array else None
    own, given = str(raw_id(launch.job, array)), _by_name(options)
    env = {OWN_ID: own, NATIVE_SLURM: "", **({"SLURM_ARRAY_JOB_ID": str(array)} if array else {})}
    if not resources.scripted:
        env |= _of_an_allocation(Standing(launch, resources, user, own, str(array or own)), given)
    # MPI starts its tasks with Slurm's id, in more ways than could be intercepted.
    if not (resources.scripted and _may_be_parallel(given)):
        env |= {
            "SLURM_JOB_ID": own,
            # A real Slurm may have another job with this id, so its commands must not reach it.
            "SLURM_CONF": os.devnull,
            # bash prefers a function, even once a module or a profile has changed PATH.
            "BASH_FUNC_srun%%": f'() {{ "$BASH" {quote(layout.slurm_tools)}/srun "$@"; }}',
            **({"SLURM_JOBID": own} if resources.scripted else {}),
        }
    folders = filter(None, (launch.env.get(LOOK_ALIKES_FOLDER), layout.slurm_tools))
    return replace(launch, env=env | launch.env, first_on_path=":".join(folders))


@lru_cache(maxsize=4)  # Every task of an array has the same.
def _by_name(options: tuple[str, ...]) -> Mapping[str, str | None]:
    return dict(syntax.parse(options, strict=True))


def _may_be_parallel(given: Mapping[str, str | None]) -> bool:
    sizes = (value for name, value in given.items() if re.match("n?tasks|node|exclusive", name))
    return any(value != "1" for value in sizes)


def _of_an_allocation(job: Standing, given: Mapping[str, str | None]) -> dict[str, str]:
    """The variables that Slurm would set."""
    nodes = job.resources.nodes or 1
    # Across nodes, an MPI launcher must not take the job for Slurm's, and look for `srun`.
    env = Slurm.variables(job._replace(resources=replace(job.resources, scripted=nodes == 1)))
    if nodes == 1:
        env |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), _NODE)
    return {
        **env,
        **variables.of_launch(job.launch),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), "0"),
        **dict.fromkeys(("SLURMD_NODENAME", variables.HOST), _NODE),
        "SLURM_JOB_NUM_NODES": str(nodes),
        "SLURM_JOB_PARTITION": given.get("partition") or "jobd",
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }
