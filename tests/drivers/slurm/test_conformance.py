from jobd.conformance.suite import Conformance
from tests.drivers.slurm.standin import Slurm


class TestSlurm(Conformance):
    stand_in = Slurm
    backend = {"driver": "slurm"}  # noqa: RUF012
