"""What a plugin says of nodes, listings and directives reaches the daemon whole."""

import pytest

from jobd import plugin
from jobd.drivers.registry import directive_prefix_in
from tests.plugins.support import driver_for, miniq, variant

pytestmark = pytest.mark.anyio

INFORMATIVE = """
    capabilities = plugin.Capabilities(directive_prefix="#MQ")

    async def observe(self, attempts):
        [nodes] = [each.nodes for each in attempts] or [()]
        seen = {
            1: plugin.Present(plugin.Phase.RUNNING, nodes=nodes, started_at=5.0),
            2: plugin.Gone(nodes=nodes, started_at=6.0, array_listed=True),
        }
        return plugin.Listing(seen, trouble="one row is garbled")

    async def node_health(self, attempts):
        stuck = plugin.Health.COULD_NOT_KILL
        nodes = [plugin.NodeHealth(name, stuck, f"{name}-eth", 7.0) for name in attempts[0].nodes]
        return plugin.NodeSurvey(nodes, plugin.Health.DOWN, "some are private")
"""


async def test_nodes_trouble_and_the_prefix_cross_from_the_worker(tmp_path):
    variant(tmp_path, "miniq", INFORMATIVE)
    driver, nodes = driver_for(miniq(tmp_path), tmp_path), ("n1", "n2")
    attempts = [plugin.Tracked(1, "test1", 0, 0, nodes=nodes)]

    listing = await driver.observe(attempts)
    assert listing.observations == {
        1: plugin.Present(plugin.Phase.RUNNING, nodes=nodes, started_at=5.0),
        2: plugin.Gone(nodes=nodes, started_at=6.0, array_listed=True),
    }
    assert listing.trouble == "one row is garbled"
    assert directive_prefix_in("#!/bin/sh\n#MQ queue=big\n", [driver]) == "#MQ"

    survey = await driver.node_health(attempts)
    stuck = plugin.NodeHealth("n2", plugin.Health.COULD_NOT_KILL, "n2-eth", 7.0)
    assert (survey.find("n2-eth"), survey.hidden) == (stuck, "some are private")
    assert survey.find("n3").health is plugin.Health.DOWN

    with pytest.raises(plugin.DriverError, match="one row is garbled"):
        await driver.check()
