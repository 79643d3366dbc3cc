from jobd.conformance.suite import Conformance
from tests.drivers.gridengine.standin import GridEngine


class TestGridEngine(Conformance):
    stand_in = GridEngine
    backend = {"driver": "gridengine"}  # noqa: RUF012
