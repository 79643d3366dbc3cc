"""The variables of a job in a worker. None names a real allocation, so the job can end none."""

import re
from fnmatch import translate

from msgspec.structs import replace

from jobd.drivers.batch import NEVER_INHERITED, BatchDriver
from jobd.drivers.contract import Submission
from jobd.drivers.gridengine.driver import GridEngineDriver
from jobd.drivers.htcondor.driver import HTCondorDriver
from jobd.drivers.loadleveler.driver import LoadLevelerDriver
from jobd.drivers.lsf.driver import LsfDriver
from jobd.drivers.slurm.driver import SlurmDriver
from jobd.drivers.slurm.variables import HOST
from jobd.drivers.torque.driver import TorqueDriver
from jobd.drivers.workers.systems.base import Standing, System
from jobd.jobdirs.records import Launch
from jobd.wire.placeholders import variable

# A caller that has one of these is inside a job of that system, whichever the workers run on.
_ENCLOSING: dict[str, type[BatchDriver]] = {
    "SLURM_JOB_ID": SlurmDriver,
    "SGE_JOB_SPOOL_DIR": GridEngineDriver,
    "_CONDOR_JOB_AD": HTCondorDriver,
    "PBS_JOBID": TorqueDriver,
    "LSB_JOBID": LsfDriver,
    "LOADL_STEP_ID": LoadLevelerDriver,
}
_OF_ANY_NODE = ("HOSTNAME",)  # The submitter's would be wrong there.


class Surroundings:
    def __init__(self, system: System, instance: str) -> None:
        self._system = system
        self._instance = instance
        self._batch = system.parent if isinstance(system.parent, BatchDriver) else None
        self._locating = self._batch.locating_variables if self._batch else ()

    @property
    def passed_on(self) -> tuple[str, ...]:
        """The only ones of a worker's own variables that its jobs get."""
        return (*_OF_ANY_NODE, *self._locating, *self._system.of_the_node)

    def adapted(self, submission: Submission) -> Submission:
        user = self._system.parent.context.accounts.user_name(submission.uid)
        return replace(
            submission,
            launches=[self._launch(each, submission, user) for each in submission.launches],
            environments={
                key: self._inherited(given, submission)
                for key, given in submission.environments.items()
            },
        )

    def _inherited(self, given: dict[str, str], submission: Submission) -> dict[str, str]:
        enclosing = [kind for name, kind in _ENCLOSING.items() if name in given]
        patterns = [*NEVER_INHERITED, *(p for kind in enclosing for p in kind.dropped_variables)]
        dropped = re.compile("|".join(map(translate, patterns)))
        spared = {name for kind in enclosing for name in kind.locating_variables}
        kept = {k: value for k, value in given.items() if k in spared or not dropped.match(k)}
        if self._batch is None:
            return kept
        usual = self._batch.command_environment(submission.uid)
        locating = {name: usual[name] for name in self._locating if name in usual}
        return self._batch.inheritable(kept, submission.resources) | locating

    def _launch(self, launch: Launch, submission: Submission, user: str) -> Launch:
        resources = submission.resources
        own = self._id(launch.job) + (f"-{launch.attempt}" if launch.attempt > 1 else "")
        array = self._id(launch.array.first_job) if launch.array else own
        env = self._system.variables(Standing(launch, resources, user, own, array)) | launch.env
        if not resources.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ""
        if self._batch:
            env |= self._batch.job_variables(launch)
            launch = self._batch.on_site(launch, resources)
        stdin = launch.stdin and _on_a_node(launch.stdin)
        stdout, stderr = _on_a_node(launch.stdout), _on_a_node(launch.stderr)
        return replace(launch, env=env, stdin=stdin, stdout=stdout, stderr=stderr)

    def _id(self, job: int) -> str:
        """No batch system would take it for one of its own, and no other daemon gives it."""
        return f"jobd-{job}-{self._instance}"


def _on_a_node(path: str) -> str:
    return path.replace(variable(HOST), variable("SLURMD_NODENAME"))
