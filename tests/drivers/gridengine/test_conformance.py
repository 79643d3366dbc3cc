from jobd.conformance.suite import Conformance
from tests.drivers.gridengine.standin import GridEngine


class TestGridEngine(Conformance):
    stand_in = GridEngine
    backend = {"driver": "gridengine", "multi_node_environment": "mpi"}  # noqa: RUF012
