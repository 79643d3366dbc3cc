from jobd.conformance.suite import Conformance
from tests.drivers.htcondor.standin import HTCondor


class TestHTCondor(Conformance):
    stand_in = HTCondor
    backend = {"driver": "htcondor"}  # noqa: RUF012
    has_fixed_mark = False
