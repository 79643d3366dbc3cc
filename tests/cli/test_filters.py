"""Telling jobs apart by group, queue and backend."""

import grp
import json
import os

import pytest

from tests.harness import LOCAL
from tests.service.support import unused_id


def listed(daemon, *filters):
    return [job["id"] for job in json.loads(daemon.jobd("list", "--json", *filters).stdout)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can submit under any group")
def test_a_group_selects_the_jobs_that_were_submitted_under_it(daemon):
    other = unused_id()
    ours = daemon.submit("true", hold=True)
    theirs = int(daemon.jobd("submit", "--hold", "true", group=other).stdout)

    assert listed(daemon, "--group", grp.getgrgid(os.getegid()).gr_name) == [ours]
    assert listed(daemon, "--group", other) == [theirs]
    assert "no group 'nosuch'" in daemon.jobd("list", "--group", "nosuch", status=2).stderr


def test_a_queue_selects_its_own_jobs(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    short, long, _ = (daemon.submit("true", hold=True, queue=q) for q in ("short", "long", None))
    assert listed(daemon, "--queue", "long") == [long]

    daemon.act(short, "modify", queue="long")
    assert listed(daemon, "--queue", "long") == [short, long]


def test_usage_by_backend(make_daemon):
    daemon = make_daemon(backends={"here": LOCAL, "there": LOCAL}).start()
    daemon.submit("true", backend="here", array="1-2", time_limit="1h")
    daemon.submit("false", backend="there", retries=2, retry_delay="0s", time_limit="1m")
    daemon.all_ended()

    rows = json.loads(daemon.jobd("usage", "--by", "backend", "--json").stdout)
    sums = {r["key"]: (r["jobs"], r["attempts"], r["requested_wall_seconds"]) for r in rows}
    assert sums == {"here": (2, 2, 7200), "there": (1, 3, 180)}
    table = daemon.jobd("usage", "--by", "backend").stdout.splitlines()
    assert [line.split()[0] for line in table] == ["BACKEND", "here", "there"]
