"""A cap on queued jobs is shown to those whom it concerns, and is no fault."""

from tests.harness import until
from tests.plugins.support import miniq, variant
from tests.service.conftest import open_daemon, people  # noqa: F401
from tests.service.support import seen_by

ALWAYS_FULL = """
async def submit(self, submissions):
    return [plugin.Refused("at the limit", plugin.Lasting.FOR_NOW, True) for _ in submissions]
"""


def test_a_cap_is_shown_to_its_user_and_to_administrators(open_daemon, people):  # noqa: F811
    root = open_daemon.root
    variant(root, "capped", ALWAYS_FULL)
    open_daemon.settings |= {
        "plugin_dirs": [root],
        "backends": {"hpc": miniq(root, driver="capped")},
    }
    daemon = open_daemon.start()
    ann, bob = seen_by(people.ann, daemon), seen_by(people.bob, daemon)
    capped_users = lambda: daemon.metrics()['jobd_backend_capped_users{backend="hpc"}']  # noqa: E731
    assert capped_users() == 0

    ann.submit("true", queue="short")
    assert until(capped_users) == 1
    cap = {"user": ann.name, "queue": "short", "account": None, "jobs": 0}
    for viewer, expected in ((ann, [cap | {"message": "at the limit"}]), (bob, [])):
        assert viewer.api("GET", "/v1/status")["backends"][0]["queue_caps"] == expected
        assert viewer.api("GET", "/v1/backends")[0]["queue_caps"] == expected
    assert f"hpc takes no more of {ann.name}'s jobs for queue short" in daemon.jobd("status").stdout
    assert ann.name not in "".join(daemon.metrics())
