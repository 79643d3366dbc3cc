"""The suite for a driver that is only a class, which no configuration can name."""

from jobd.config_file import read_table
from jobd.conformance.suite import Conformance
from tests.conformance.standin import Mine


class InProcess(Conformance):
    stand_in = Mine
    backend = {"driver": "toy"}  # noqa: RUF012
    test_with_a_real_daemon = None

    def make_driver(self, table, context):
        return self.driver(read_table(table, self.driver.Settings), context)
