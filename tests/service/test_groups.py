"""Which primary group a job gets, with real accounts."""

import grp

import pytest

from tests.clusters.servers import require
from tests.harness import LOCAL, ApiError
from tests.service.support import owned_by, seen_by

SHOW = 'touch made; echo "$(id -un) $(id -gn) $(stat -c %G made)"'


def results(user, backends, **spec):
    jobs = [user.submit(SHOW, backend=backend, **spec) for backend in backends]
    assert [user.ended(job)["state"] for job in jobs] == ["succeeded"] * len(jobs)
    return {user.logs(job).strip() for job in jobs}


@pytest.fixture
def backends(open_daemon, slurm):
    open_daemon.settings["backends"] = {"here": LOCAL, "cluster": slurm.backend}
    return open_daemon.settings["backends"]


def test_a_service_grants_only_groups_that_the_caller_has(backends, site, people):
    ann, team = site.ann, grp.getgrnam(people.team)
    after_newgrp = seen_by(people.ann, site.daemon, group=team.gr_gid)
    in_team = {f"{ann.name} {people.team} {people.team}"}
    assert results(after_newgrp, backends, group=True) == in_team
    assert results(ann, ["here"], group=people.team) == in_team
    # The runner that is idle now has the other group.
    assert results(ann, ["here"], group=True) == {f"{ann.name} {people.staff} {people.staff}"}

    for foreign in (people.team, team.gr_gid, str(team.gr_gid), "root", 0, 1):
        with pytest.raises(ApiError, match=r"403.*you are not in the group"):
            site.bob.submit("true", group=foreign)
    for odd in ("no such", "a\0b", -1, 2**32):
        with pytest.raises(ApiError, match=r"400.*group"):
            site.bob.submit("true", group=odd)


def test_a_users_own_daemon_enters_their_other_groups(backends, open_daemon, people):
    require("of an unprivileged daemon", "sg")
    del open_daemon.settings["access"]
    daemon, name = owned_by(people.ann, open_daemon).start(), people.ann.pw_name
    daemon.request = seen_by(people.ann, daemon).request
    assert results(daemon, backends, group=people.team) == {f"{name} {people.team} {people.team}"}

    # The runner is no child of the daemon's now, and must still be under its control.
    job = daemon.submit("sleep 600", backend="here", group=people.team)
    daemon.reach(job, state="running")
    daemon.kill()
    daemon.start().act(job, "cancel")
    assert daemon.ended(job)["state"] == "cancelled"

    unlisted = seen_by(people.ann, daemon, group=1)
    batch = {"jobs": [{"command": ["true"], "group": True, "backend": "here"}]}
    [notice] = unlisted.api("POST", "/v1/batches", batch)["notices"]
    assert "the job will not have your group" in notice
