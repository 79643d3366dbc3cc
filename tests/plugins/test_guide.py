"""The examples in docs/plugins.md, as a reader would meet them."""

import re
from pathlib import Path

import pytest

from jobd import plugin
from tests.harness import ApiError, alive
from tests.plugins.support import (
    EXAMPLES,
    RESISTS,
    ROOT,
    WAITS,
    connector,
    miniq,
    pid_of,
    release,
)

GUIDE = ROOT / "docs" / "plugins.md"


def test_the_guide_shows_every_example_as_it_is():
    blocks = re.findall(r"^```\w*\n(.*?)^```$", GUIDE.read_text(), re.MULTILINE | re.DOTALL)
    files = [path for path in EXAMPLES.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert files
    assert [path.name for path in files if path.read_text() not in blocks] == []


def test_the_guide_lists_every_promised_name():
    assert [name for name in plugin.__all__ if f"`{name}`" not in GUIDE.read_text()] == []


@pytest.mark.parametrize(("table", "folder"), [(miniq, EXAMPLES), (connector, EXAMPLES / "gria")])
def test_an_example_runs_cancels_and_outlives_the_daemon(make_daemon, tmp_path, table, folder):
    daemon = make_daemon(plugin_dirs=[folder], backends={"mini": table(tmp_path)}).start()
    good, bad = daemon.submit("echo hello"), daemon.submit("exit 3")
    stubborn, patient = daemon.submit(RESISTS), daemon.submit(WAITS)
    assert daemon.ended(good)["state"] == "succeeded"
    assert daemon.logs(good) == "hello\n"
    assert daemon.ended(bad)["message"] == "it exited with code 3"

    with pytest.raises(ApiError, match="mini: miniq has no GPUs"):
        daemon.submit("true", gpus=1)
    [plan] = daemon.api("POST", "/v1/jobs", {"command": ["true"], "queue": "big", "dry_run": True})
    assert "#MQ queue=big\n" in plan["description"]

    pid = pid_of(daemon, stubborn)
    daemon.reach(patient, state="running")
    daemon.kill()
    daemon.start()

    daemon.act(stubborn, "cancel")
    ended = daemon.ended(stubborn)
    assert (ended["state"], alive(pid)) == ("cancelled", False)
    daemon.reach(stubborn, workdir_state="removed")
    assert not Path(ended["workdir"]).exists()

    release(daemon, patient)
    assert daemon.ended(patient)["state"] == "succeeded"
    assert len(list((tmp_path / "spool").iterdir())) == 4
