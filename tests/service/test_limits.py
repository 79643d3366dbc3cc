"""Limits, and fair shares."""

import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import LOCAL, ApiError, until
from tests.service.support import GATE, becoming, curl, reload

PYTHON = "/usr/bin/python3"  # Other users cannot always run the tests' own.
SILENT_CLIENT = """
import socket, sys
while True:
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(sys.argv[1])
        link.recv(1)
"""


def test_waiting_jobs_are_limited_in_all_for_a_user_and_on_a_backend(make_daemon):
    backends = {"here": LOCAL, "small": LOCAL | {"max_waiting": 1}}
    daemon = make_daemon(
        backends=backends, limits={"max_waiting": 5, "max_waiting_per_user": 3}
    ).start()
    first, *_ = daemon.submit("true", hold=True, array="1-3", for_user="ann")
    for spec, where in (
        ({"for_user": "ann"}, "for ann"),
        ({"array": "1-2", "backend": "small"}, "on small"),
        ({"array": "1-3"}, "in all"),
    ):
        with pytest.raises(ApiError, match=f"429.*{where}"):
            daemon.submit("true", **spec)
    assert len(daemon.jobs()) == 3
    daemon.act(first, "cancel")
    assert daemon.ended(daemon.submit("true", for_user="ann"))["state"] == "succeeded"
    daemon.submit("true", hold=True, for_user="ann")
    with pytest.raises(ApiError, match=r"429.*for ann"):
        daemon.act(first, "retry")


def test_active_jobs_are_limited_for_a_user_and_on_a_backend(make_daemon):
    backends = {"a": LOCAL | {"max_active_per_user": 2, "max_active": 3}, "b": LOCAL}
    daemon = make_daemon(backends=backends, limits={"max_active_per_user": 3}).start()
    for user, backend in (("ann", "a"), ("ann", "b"), ("bob", "a")):
        daemon.submit(GATE, array="1-3", for_user=user, backend=backend)

    def settles_at(**expected):
        def counts():
            return Counter(f"{j['user']}_{j['backend']}" for j in daemon.jobs("state=running"))

        until(lambda: counts() == expected, what=counts)
        assert len(daemon.jobs("state=waiting")) == 9 - sum(expected.values())

    settles_at(ann_a=2, ann_b=1, bob_a=1)
    reload(daemon, limits={})
    settles_at(ann_a=2, ann_b=3, bob_a=1)


@pytest.mark.parametrize(
    ("settings", "size", "cpus"),
    [({"cpus": 1}, 50_000, 1), ({"cpus": 2}, 5000, 2), ({"max_active": 1}, 5000, 1)],
    ids=["one slot", "a wide job", "one active job"],
)
def test_a_backlog_does_not_starve_the_job_of_another(open_daemon, request, settings, size, cpus):
    open_daemon.settings["backends"] = {"here": LOCAL | settings}
    site = request.getfixturevalue("site")
    backlog = {"command": ["true"], "array": f"1-{size}", "priority": 1000}
    site.ann.api("POST", "/v1/batches", {"jobs": [backlog]})
    site.ann.ended(20)
    assert site.bob.ended(site.bob.submit("true", cpus=cpus))["state"] == "succeeded"
    assert site.ann.show(size)["state"] == "waiting"


def test_a_free_slot_goes_to_rank_and_then_to_the_user_with_least(open_daemon, request):
    open_daemon.settings["backends"] = {"here": LOCAL | {"cpus": 2}}
    site = request.getfixturevalue("site")
    _, gate = [site.ann.reach(job, state="running") for job in site.ann.submit(GATE, array="1-2")]
    low, high = site.ann.submit("true"), site.ann.submit("true", priority=9)
    bobs, urgent = site.bob.submit("true"), site.ada.submit("true", priority=1)
    order = [urgent, bobs, high, low]
    for job in order:
        site.daemon.reach(job, state="queued")
    Path(gate["workdir"], "go").touch()
    assert sorted(order, key=lambda job: site.daemon.ended(job)["started_at"]) == order


def test_connections_are_limited_for_a_user_and_in_all(site, people):
    reload(site.daemon, limits={"max_connections": 3, "max_connections_per_user": 2})
    with ExitStack() as stack:

        def hold_open(user):
            # It tries until it gets in, since it can collide with the probe below.
            argv = [PYTHON, "-c", SILENT_CLIENT, site.daemon.socket]
            stack.callback(stack.enter_context(subprocess.Popen(argv, **becoming(user))).kill)

        hold_open(people.ann)
        hold_open(people.ann)
        until(lambda: b"at most 2 connections" in site.ann.request("GET", "/healthz")[1])
        until(lambda: site.bob.request("GET", "/healthz")[0] == 200)
        hold_open(people.bob)
        until(lambda: b"has 3 connections" in site.bob.request("GET", "/healthz")[1])
        assert site.daemon.request("GET", "/healthz")[0] == 200
    until(lambda: site.ann.request("GET", "/healthz")[0] == 200)


def test_a_users_waiters_are_limited_and_do_not_lock_out_their_cancel(site, people):
    reload(site.daemon, limits={"max_connections": 2, "max_connections_per_user": 2})
    job = site.ann.submit("true", hold=True)
    with ExitStack() as stack:
        argv = curl(site.daemon, "GET", "/v1/events?wait=300&label=a=b")
        argv += ["--retry", "60", "--retry-delay", "1"]
        for _ in range(2):
            stack.callback(stack.enter_context(subprocess.Popen(argv, **becoming(people.ann))).kill)
        until(lambda: b"2 connections that wait" in site.ann.request("GET", "/v1/events?wait=0")[1])
        assert site.ann.act(job, "cancel")["state"] == "cancelled"
