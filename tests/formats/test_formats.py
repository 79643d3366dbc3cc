"""What any earlier version stored opens whole, and its unfinished work goes on."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from jobd.state.schema import migrations

HERE = Path(__file__).parent


def unpack(number, root):
    subprocess.run(
        ["tar", "-xzf", HERE / f"{number}.tar.gz", "--no-same-owner", "-C", root], check=True
    )
    # They were saved as root's.
    (root / "jobs/0").rename(root / f"jobs/{os.geteuid()}")
    with closing(sqlite3.connect(root / "state/jobd.db")) as database, database:
        for table, column in (
            ("jobs", "uid"),
            ("jobs", "owner"),
            ("submissions", "uid"),
            ("keys", "owner"),
        ):
            database.execute(f"UPDATE {table} SET {column} = ?", (os.geteuid(),))


@pytest.mark.parametrize("number", range(1, len(migrations()) + 1))
def test_a_saved_site_opens_whole(make_daemon, tmp_path, number):
    unpack(number, tmp_path)
    daemon = make_daemon().start()

    done, failed, cancelled = map(daemon.show, (1, 2, 3))
    assert (done["state"], done["labels"], daemon.logs(1)) == ("succeeded", {"a": "b"}, "out\n")
    assert Path(done["workdir"], "result").read_text() == "kept\n"
    assert (failed["exit_code"], failed["attempt"], failed["attrs"]) == (3, 2, {"n": "2"})
    assert (cancelled["state"], cancelled["workdir_state"]) == ("cancelled", "removed")
    assert daemon.states(3)[-2:] == ["cancelling", "cancelled"]
    spec = {"name": "done", "labels": {"a": "b"}, "key": "k", "memory": "1G"}
    assert daemon.submit("echo out; echo kept >result", **spec) == 1

    assert daemon.ended(6)["exit_code"] == 5  # It ended with no daemon there.
    daemon.reach(7, reason="drained")
    daemon.api("POST", "/v1/backends/here/resume")
    daemon.api("POST", "/v1/jobs/release", {"select": {"ids": "4-5"}})
    new = daemon.show(daemon.submit("true"))
    assert (new["id"], new["priority"]) == (8, 4)
    daemon.all_ended()
    assert [daemon.logs(job) for job in (4, 5, 7)] == ["7 é\n", "8 é\n", "after\n"]
