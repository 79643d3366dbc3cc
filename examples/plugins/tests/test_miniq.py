from pathlib import Path

from miniq_standin import MiniqStandIn

from jobd.conformance.suite import Conformance


class TestMiniq(Conformance):
    stand_in = MiniqStandIn
    backend = {"driver": "miniq"}  # noqa: RUF012
    plugin_dirs = (Path(__file__).parent.parent,)
