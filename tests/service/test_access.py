"""Who may call what, and what the audit trail says of it."""

import json

import pytest

from jobd.control.routes import ROUTES
from jobd.wire.management import ReplyCode
from tests.harness import ApiError
from tests.service.support import EVERYTHING, GATE, audit, hook, reload

# What the routes that take more than a selection need, by the end of their paths.
BODIES = {
    "/modify": {"priority": 1},
    "/host/files": {"paths": []},
    "/uploads": {"ids": []},
    "/uploads/write": {"pieces": []},
    "/uploads/finish": {"ids": []},
}


def requests_about(job):
    """Every route, aimed at that job in each way that the route allows."""
    for name, route in ROUTES.items():
        method, pattern = name.split()
        path = pattern.format(id=job, name="here")
        options = next((body for end, body in BODIES.items() if pattern.endswith(end)), {})
        if method == "POST" and pattern.startswith("/v1/jobs/") and "{id}" not in pattern:
            yield route, method, path, options | {"select": {"ids": str(job)}}, True
            yield route, method, path, options | EVERYTHING, False
        elif pattern in ("/v1/jobs", "/v1/batches") and method == "POST":
            spec = {"command": ["true"], "after": job}
            yield route, method, path, spec if pattern == "/v1/jobs" else {"jobs": [spec]}, True
        else:
            yield route, method, path, options or None, "{id}" in pattern


def test_no_route_shows_or_changes_the_job_of_another(site):
    marked = {"name": "swordfish", "labels": {"a": "swordfish"}, "env": {"A": "swordfish"}}
    job = site.ann.submit(f"echo a=swordfish | tee $JOBD_ATTRS; {GATE}", **marked)
    site.ann.reach(job, state="running", attrs={"a": "swordfish"})
    before, attempted = site.ann.history(job), []
    for route, method, path, body, names_it in requests_about(job):
        status, answer = site.bob.request(method, path, body)
        assert status == (403 if names_it or route.admin_only else 200), (path, answer)
        assert b"swordfish" not in answer
        assert site.ann.name.encode() not in answer
        if route.audit:
            attempted.append((route.audit.operation, site.bob.name, status == 403))
    assert site.ann.history(job) == before
    assert site.bob.api("GET", "/v1/events")["events"] == []
    assert site.bob.api("GET", "/v1/backends/here/nodes")[0]["jobs"] == []
    assert attempted == [
        (each["operation"], each["requestor"], each["reply_code"] == ReplyCode.FORBIDDEN)
        for each in audit(site.ada)
    ]

    assert site.ada.logs(job) == "a=swordfish\n"
    site.ada.act(job, "cancel")
    assert site.ann.ended(job)["message"] == f"cancelled by {site.ada.name}"


def test_a_stranger_gets_nothing_and_is_recorded(site):
    for name in ROUTES:
        assert site.sam.request(*name.format(id=1, name="here").split())[0] == 403, name
    assert [(e["operation"], e["requestor"], e["reply_code"]) for e in audit(site.ada)] == [
        (route.audit.operation, site.sam.name, ReplyCode.FORBIDDEN)
        for route in ROUTES.values()
        if route.audit
    ]


def test_a_refused_request_takes_little_room_and_still_reaches_hooks(site, notebook):
    hook(site.ada, "spy", "management", notebook.note("[event.requestor, event.reply_code.name]"))
    body = {"names": ["n" * 200] * 1000} | {str(n) * 500: "v" * 2000 for n in range(200)}
    assert site.bob.request("POST", "/v1/backends/here/nodes/drain", body)[0] == 403
    assert notebook.read(2) == [[site.ada.name, "OK"], [site.bob.name, "FORBIDDEN"]]
    assert len(json.dumps(audit(site.ada)[1:])) < 50_000


def test_a_retry_reopens_no_job_of_another(site):
    first = site.ann.submit("false")
    mine, theirs = site.ann.submit("true", after=first), site.ada.submit("true", after=first)
    site.ada.ended(theirs)
    answer = site.ann.api("POST", "/v1/jobs/retry", {"select": {"ids": str(first)}})
    assert [result["id"] for result in answer["results"]] == [first, mine]


def test_a_reload_changes_who_is_served(site):
    daemon = site.daemon
    reload(
        daemon, access={"users": [site.sam.name], "admins": [str(site.bob.uid)], "run_as": "caller"}
    )
    assert (site.sam.jobs(), site.bob.api("GET", "/v1/hooks")) == ([], [])
    with pytest.raises(ApiError, match="does not serve you"):
        site.ann.jobs()
    reload(daemon, access={})
    with pytest.raises(ConnectionError):
        site.sam.jobs()
    reload(daemon, access={"admins": [site.ada.name]})
    job = site.ada.submit("id -un")
    site.ada.ended(job)
    assert site.ada.logs(job) == f"{site.ada.name}\n"
