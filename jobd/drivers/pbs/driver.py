"""What PBS has beyond Torque: native arrays, and a history of jobs."""

from jobd.drivers.contract import Submission
from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily import node
from jobd.drivers.pbsfamily.driver import FamilyDriver


class PbsDriver(FamilyDriver):
    dialect = PBS
    locating_variables = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT", "PBS_EXEC")
    dropped_variables = (*node.ENCLOSING, "TMPDIR")

    async def version(self) -> str:
        name = await super().version()
        return f"{name}, {'with' if self.site.current.history else 'without'} job history"

    def max_array(self) -> int:
        return self.site.current.max_array

    def setup(self, submission: Submission) -> list[str]:
        return [*super().setup(submission), node.showing_the_array(submission.launches)]
