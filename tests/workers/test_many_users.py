"""Each user has their own workers, and learns only the number of others'."""

import sys

import pytest

from tests.clusters.servers import require
from tests.harness import LOCAL, ApiError, until
from tests.service.conftest import open_daemon as open_daemon
from tests.service.conftest import people as people
from tests.service.support import GATE, seen_by


def test_each_user_has_their_own_workers(open_daemon, people):
    python = "/usr/bin/python{}.{}".format(*sys.version_info)
    require("of other users' workers", python)
    packed = {"driver": "workers", "on": "parent", "worker": {"cpus": 2}, "python": python}
    open_daemon.settings["backends"] = {"packed": packed, "parent": LOCAL}
    open_daemon.start()
    ann, bob, ada = (seen_by(each, open_daemon) for each in (people.ann, people.bob, people.ada))

    jobs = {user: user.submit(f"id -u; {GATE}") for user in (ann, bob)}
    workers = {user: user.reach(job, state="running")["worker"] for user, job in jobs.items()}

    for user, other in ((ann, bob), (bob, ann)):
        assert until(lambda user=user: user.logs(jobs[user])) == f"{user.uid}\n"
        assert [each["id"] for each in user.jobs("label=jobd.worker=packed")] == [workers[user]]
        with pytest.raises(ApiError, match="another user"):
            user.show(workers[other])
        for backend in ("packed", "parent"):
            [node] = user.api("GET", f"/v1/backends/{backend}/nodes")
            assert node["workers"] == [workers[user]]
        assert user.api("GET", "/v1/backends")[0]["workers"]["running"] == 2
        assert [(r["key"], r["workers"]) for r in user.api("GET", "/v1/usage")] == [(user.name, 1)]
    assert len(ada.api("GET", "/v1/backends/packed/nodes")) == 2
