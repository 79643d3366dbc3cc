import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobd.control.routes import ROUTES
from tests.harness import LOCAL, ApiError, until

FIELDS = """id index name user backend state reason message exit_code signal attempt native_id
    native_state host priority labels attrs usage cwd workdir workdir_state stdout stderr
    submitted_at started_at ended_at"""
TRUE = {"command": ["true"]}


def refusal(daemon, method, path, body=None):
    with pytest.raises(ApiError) as caught:
        daemon.api(method, path, body)
    return caught.value


def test_curl_can_submit_and_gets_every_documented_field(daemon):
    curl = ["curl", "-sS", "--unix-socket", daemon.socket, "http://jobd/v1/jobs", "-d", "@-"]
    long_enough_for_100_continue = TRUE | {"env": {f"V{n}": "x" * 100_000 for n in range(11)}}
    text = json.dumps(long_enough_for_100_continue)
    job = json.loads(subprocess.run(curl, input=text, text=True, capture_output=True).stdout)
    assert set(FIELDS.split()) <= job.keys()
    assert job["usage"].keys() >= {"cpu_seconds", "wall_seconds", "max_rss_bytes"}
    assert daemon.ended(job["id"])["cwd"] == job["workdir"]


def test_a_bad_spec_names_its_cause_and_stores_none_of_its_list(daemon):
    for spec, words in [
        ({}, "command or a script"),
        ({"command": "true"}, "command: must be a list"),
        (TRUE | {"cpu": 2}, "did you mean 'cpus'"),
        (TRUE | {"cpus": 0}, "cpus: must be at least 1"),
        (TRUE | {"cpus": 9}, "here: "),
        (TRUE | {"memory": 4}, "memory: '4' needs a unit"),
        (TRUE | {"memory": "0G"}, "more than zero"),
        (TRUE | {"time_limit": "1:30"}, "1h30m or 1m30s"),
        (TRUE | {"array": "5-1"}, "backwards"),
        (TRUE | {"array": "1-99999999999"}, "at most 1,000,000"),
        (TRUE | {"backend": "hear"}, "did you mean 'here'"),
        (TRUE | {"cwd": "relative"}, "absolute"),
        (TRUE | {"env": {"A=B": "c"}}, "name of a variable"),
        (TRUE | {"env": {"JOBD_ID": "1"}}, "sets JOBD_ID itself"),
        (TRUE | {"inputs": ["/a/x", "/b/x"]}, "copied to 'x'"),
        ({"command": ["echo", "\0"]}, "NUL"),
        ({"command": ["echo", "x" * 200_000]}, "128 KiB"),
        ({"script": " \n"}, "empty"),
        ({"script": "#!/bin/sh\n#SBATCH -n 4\ntrue"}, "#SBATCH"),
        (7, "must be a table"),
    ]:
        error = refusal(daemon, "POST", "/v1/jobs", [TRUE, spec])
        assert (error.status in (400, 422), error.item) == (True, 1), error
        assert words in error.message
    for table in ("jobs", "blobs", "descriptions", "events"):
        assert daemon.sql(f"SELECT * FROM {table}") == []


def test_bad_requests_get_a_coded_error(daemon):
    job = daemon.submit("sleep 600")
    for method, path, body, expected in [
        ("POST", "/v1/jobs", b"{nope", (400, "invalid")),
        ("POST", "/v1/jobs", b"[" * 100_000, (413, "too-large")),
        ("GET", "/v1/jobs/99", None, (404, "not-found")),
        ("GET", "/v1/jobs/{id}", None, (404, "not-found")),
        ("GET", "/v1/jobs/99/logs", None, (404, "not-found")),
        ("GET", "/v1/jobs?state=asleep", None, (400, "invalid")),
        ("GET", "/v1/jobs?since=whenever", None, (400, "invalid")),
        ("DELETE", "/v1/jobs", None, (405, "method-not-allowed")),
        ("POST", "/v1/jobs/cancel", {}, (400, "invalid")),
        ("POST", "/v1/jobs/cancel", {"select": {"ids": f"{job},99"}}, (404, "not-found")),
        ("POST", f"/v1/jobs/{job}/remove", {}, (409, "wrong-state")),
        ("POST", f"/v1/jobs/{job}/abandon", {}, (409, "wrong-state")),
    ]:
        error = refusal(daemon, method, path, body)
        assert (error.status, error.code) == expected, (path, error)
    daemon.reach(job, state="running")


def test_a_huge_request_is_refused_before_it_is_read(daemon):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(daemon.socket))
        client.sendall(b"POST /v1/jobs HTTP/1.1\r\nHost: j\r\nContent-Length: 9999999999\r\n\r\n")
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_key_gives_the_same_job_across_restarts_and_surroundings(daemon):
    first = daemon.submit("true", key="k", base_env={"SHLVL": "1"})
    daemon.kill()
    daemon.start()
    assert daemon.submit("true", key="k", base_env={"SHLVL": "2"}) == first
    assert refusal(daemon, "POST", "/v1/jobs", TRUE | {"key": "k"}).code == "conflict"

    twice = daemon.api("POST", "/v1/jobs", [TRUE | {"key": "j", "array": "1-2"}] * 2)
    assert [job["id"] for job in twice] == [2, 3, 2, 3]
    assert len(daemon.jobs()) == 3


def test_a_dry_run_stores_nothing(daemon):
    [plan] = daemon.api("POST", "/v1/jobs", TRUE | {"array": "1-5", "dry_run": True})
    assert (plan["backend"], plan["count"]) == ("here", 5)
    assert daemon.jobs() == []


def test_a_job_goes_to_the_first_backend_that_can_run_it(make_daemon):
    daemon = make_daemon(backends={"small": LOCAL | {"cpus": 1}, "big": LOCAL}).start()
    assert daemon.show(daemon.submit("true"))["backend"] == "small"
    assert daemon.show(daemon.submit("true", cpus=2))["backend"] == "big"
    message = refusal(daemon, "POST", "/v1/jobs", TRUE | {"cpus": 99}).message
    assert "small: " in message
    assert "big: " in message


def test_jobs_that_come_together_each_get_their_own_record_and_line_in_the_log(daemon):
    with ThreadPoolExecutor(16) as pool:
        ids = list(pool.map(lambda n: daemon.submit("true", name=f"n{n}", key=f"k{n}"), range(48)))
    names = {job["id"]: job["name"] for job in daemon.all_ended()}
    assert [names[job] for job in ids] == [f"n{n}" for n in range(48)]
    assert {daemon.states(job).count("waiting") for job in ids} == {1}
    line = r"^time=\S+ level=info job=(\d+) attempt=1 state=succeeded message=ended$"
    until(lambda: sorted(map(int, re.findall(line, daemon.log.read_text(), re.M))) == sorted(ids))


def test_listing_filters_and_pages(daemon):
    sweep = daemon.submit("true", array="1-5", name="sweep[1]", labels={"run.id": "a=b"})
    other = daemon.submit("false", name="other")
    daemon.all_ended()

    def ids(query):
        return [job["id"] for job in daemon.jobs(query)]

    assert ids("limit=2") == [*sweep, other]
    assert ids("state=failed&state=cancelled") == ids("name=oth*") == [other]
    assert ids("name=sweep[1]") == ids("label=run.id=a=b") == ids("ids=1-5,100-200") == sweep
    assert ids(f"since=1h&backend=here&host={daemon.show(other)['host']}") == [*sweep, other]
    assert ids("until=2001-01-01") == ids("queue=q") == ids("user=64000") == []
    assert ids("ids=" + ",".join(f"{n}-{n + 1}" for n in range(5, 2000, 3))) == [5, other]


def test_events_are_numbered_without_gaps_and_can_be_awaited(daemon):
    daemon.submit("true", array="1-3")
    daemon.all_ended()
    daemon.kill()
    daemon.start()
    page = daemon.api("GET", "/v1/events")
    assert [event["seq"] for event in page["events"]] == list(range(1, page["next"] + 1))

    job = daemon.submit("true")
    [event] = daemon.api("GET", f"/v1/events?after={page['next']}&wait=30&limit=1")["events"]
    assert (event["seq"], event["job"], event["state"]) == (page["next"] + 1, job, "waiting")


def test_an_environment_is_stored_once_and_never_shown(daemon):
    specs = [{"command": ["echo", str(n)]} for n in range(5)]
    daemon.api("POST", "/v1/batches", {"defaults": {"base_env": {"S": "hunter2"}}, "jobs": specs})
    shown = json.dumps([daemon.all_ended(), daemon.api("GET", "/v1/events")])
    assert "hunter2" not in shown + daemon.log.read_text()
    assert len(daemon.sql("SELECT * FROM blobs")) == 1


def test_metrics_exist_from_the_start_and_count_jobs(daemon):
    text = daemon.request("GET", "/metrics")[1].decode()
    names = {s.name for family in text_string_to_metric_families(text) for s in family.samples}
    assert names >= {
        "jobd_jobs",
        "jobd_backend_up",
        "jobd_backend_listing_age_seconds",
        "jobd_oldest_unconfirmed_seconds",
        "jobd_cancel_confirmation_seconds_bucket",
        "jobd_workdirs_removed_total",
    }
    daemon.submit("exit $JOBD_INDEX", array="0-2")
    daemon.all_ended()
    for _ in range(2):
        counts = {k: v for k, v in daemon.metrics().items() if k.startswith("jobd_jobs{") and v}
        assert counts == {
            'jobd_jobs{backend="here",state="succeeded"}': 1,
            'jobd_jobs{backend="here",state="failed"}': 2,
        }
        daemon.stop()
        daemon.start()


def test_the_description_covers_every_route(daemon):
    paths = daemon.api("GET", "/v1/openapi.json")["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == set(ROUTES)
