from jobd.conformance.suite import Conformance
from tests.drivers.lsf.standin import Lsf


class TestLsf(Conformance):
    stand_in = Lsf
    backend = {"driver": "lsf"}  # noqa: RUF012
    has_fixed_mark = False
