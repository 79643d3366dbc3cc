"""What PBS has beyond Torque: native arrays, and a history of jobs."""

import re
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from jobd.config import BackendSettings
from jobd.drivers.base import Context
from jobd.drivers.batch import BatchSettings, covering
from jobd.drivers.contract import Submission
from jobd.drivers.pbs.dialect import PBS, shape
from jobd.drivers.pbsfamily import node, scripts, variables
from jobd.drivers.pbsfamily.driver import FamilyDriver
from jobd.jobdirs.frame import FrameSettings
from jobd.wire.placeholders import variable
from jobd.wire.terms import Resources

_HIGHEST_INDEX = 10**9  # The server does sums with indices in 32 bits.


class PbsSettings(BatchSettings, frozen=True, kw_only=True):
    gpu_type_resource: str = "gpu_type"  # PBS has none of its own, so each site names one.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z][\w-]*", self.gpu_type_resource, re.ASCII):
            raise ValueError(f"gpu_type_resource: {self.gpu_type_resource!r} is no resource's name")


class PbsDriver(FamilyDriver):
    Settings = PbsSettings
    settings: PbsSettings
    capabilities = replace(
        FamilyDriver.capabilities, keeps_arrays=True, prefix_variable=scripts.PREFIX_VARIABLE
    )
    locating_variables = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT", "PBS_EXEC")
    dropped_variables = (*variables.ENCLOSING, "TMPDIR")

    def __init__(self, settings: BackendSettings, context: Context) -> None:
        super().__init__(settings, context)
        resource = self.settings.gpu_type_resource
        self.dialect = replace(PBS, shape=partial(shape, gpu_type_resource=resource))

    async def version(self) -> str:
        name = await super().version()
        return f"{name}, {'with' if self.site.current.history else 'without'} job history"

    async def refresh_site(self) -> None:
        await super().refresh_site()
        self.capabilities = replace(
            self.capabilities,
            throttles_arrays=_has_throttles(self.site.current.version),
            # Without a history, jobd would not learn that the limit is what ended the job.
            announces_time_limits=self.site.current.history,
        )

    def max_array(self) -> int:
        return self.site.current.max_array

    def must_go_alone(self, resources: Resources) -> bool:
        """A script expects an id with no brackets, and an array gets one mail for all its jobs."""
        return resources.scripted or self.request(resources)["-m"] != "n"

    def slots_for(self, indices: Sequence[int]) -> Sequence[int] | None:
        """PBS takes only an even run of indices."""
        even = len(indices) > 1 and len(covering(indices)) == len(indices)
        return indices if even and max(indices) <= _HIGHEST_INDEX else None

    def submit_options(self, submission: Submission) -> list[str]:
        launches = submission.launches
        # Without -f, a background copy of qsub can queue the job long after we gave up.
        # A script's errors are spooled, so that the frame can read what the node adds to them.
        common = ["-f", "-k", "n" if submission.resources.scripted else "oed"]
        if "sandbox" in launches[0].notes:
            common += ["-W", "sandbox=PRIVATE"]
        if len(launches) == 1:
            # qsub refuses `j`, which asks for mail about subjobs, where there are none.
            mail = self.request(submission.resources).get("-m", "")
            plain = ["-m", mail.replace("j", "") or "a"] if "j" in mail else []
            return [*common, *super().submit_options(submission), *plain]
        # A job that was cancelled just before it was sent leaves a subjob with nothing to run.
        run = covering(submission.slots or range(len(launches)))
        step = f":{run.step}" if run.step > 1 else ""
        most = submission.most_running
        throttle = ["-W", f"max_run_subjobs={most}"] if most else []
        # An array cannot refuse to be rerun, but a second run finds its claim taken.
        return [*common, "-J", f"{run[0]}-{run[-1]}{step}", *throttle]

    def setup(self, submission: Submission) -> list[str]:
        lines = super().setup(submission)
        # Only the jobs of a jobd array have PBS_ARRAY_ID, however they are packed.
        if submission.launches[0].index is None:
            lines.append("unset PBS_ARRAY_ID")
        else:
            lines.append('export PBS_ARRAY_ID="${PBS_ARRAY_ID:-$PBS_JOBID}"')
        return [*lines, node.FINDING_THE_MESSAGES] if submission.resources.scripted else lines

    def frame_settings(self, submission: Submission) -> FrameSettings:
        messages = variable(node.MESSAGES) if submission.resources.scripted else None
        return replace(super().frame_settings(submission), messages=messages)


def _has_throttles(version: str) -> bool:
    """They came after OpenPBS 20 and PBS Professional 2020, which is numbered by its year."""
    major = re.match("[0-9]+", version)
    return major is not None and int(major[0]) % 2000 > 20
