from jobd.conformance.suite import Conformance
from tests.drivers.loadleveler.standin import LoadLeveler


class TestLoadLeveler(Conformance):
    stand_in = LoadLeveler
    backend = {"driver": "loadleveler"}  # noqa: RUF012
    has_fixed_mark = False
