"""What `jobd web` serves, and to whom."""

import http.client
import json
import socket
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit


def ask(url, path, method="GET", **headers):
    """`path` follows the token, unless it begins with a slash."""
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        whole = path if path.startswith("/") else address.path + path
        connection.request(method, whole, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def test_nothing_is_served_without_this_runs_token_and_a_loopback_name(daemon, serve):
    url, other = serve(daemon).url, serve(daemon).url
    token = urlsplit(url).path
    for path in ("/", "/v1/status", "/main.js", token[:-1], f"{token[:-2]}/", "/%C3%A9/"):
        assert ask(url, path).status == 403, path
    assert ask(url, urlsplit(other).path).status == 403
    for host in ("example.invalid", "localhost.example.invalid", "127.0.0.1@example.invalid", ""):
        assert ask(url, "v1/status", Host=host).status == 403, host
    for host in ("127.0.0.1", "localhost:9000", "[::1]:9000"):
        assert ask(url, "v1/status", Host=host).status == 200, host


def test_it_listens_on_loopback_alone(daemon, serve):
    port = urlsplit(serve(daemon).url).port
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    assert listening == [f"0100007F:{port:04X}"]


def test_only_the_pages_own_questions_are_passed_on(daemon, serve):
    job, url = daemon.submit("true", hold=True), serve(daemon).url
    assert json.loads(ask(url, f"v1/jobs/{job}").body) == daemon.show(job)
    assert json.loads(ask(url, "v1/jobs?state=held&limit=5").body)["jobs"] == daemon.jobs()
    for path, status in {
        f"v1/jobs/{job}/logs": 404,
        f"v1/jobs/{job}/cancel": 404,
        "v1/jobs/../audit": 404,
        "v1/hooks": 404,
        "v1/logs": 404,
        "v1/failures": 404,
        "last-lines": 403,
        f"output/{job}": 403,
        "metrics": 404,
        "../server.py": 404,
        "v1/jobs/99": 404,
        f"v1/jobs/{job}/events?wait=300": 400,
        "v1/jobs?limit=1%20HTTP/1.1%0D%0A%0D%0A": 400,
    }.items():
        assert ask(url, path).status == status, path
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert ask(url, f"v1/jobs/{job}/cancel", method).status == 501
    assert daemon.states(job) == ["held"]


def test_every_file_is_served_and_every_reply_is_guarded(daemon, serve):
    url = serve(daemon).url
    for file in (files("jobd.web") / "page").iterdir():
        assert ask(url, file.name.removesuffix("index.html")).body == file.read_bytes()
    for reply in (ask(url, ""), ask(url, "v1/status"), ask(url, "/"), ask(url, "", "POST")):
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        assert reply.headers["Referrer-Policy"] == "no-referrer"
        assert reply.headers["Cache-Control"] == "no-store"


def test_it_says_why_it_cannot_start(daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = daemon.jobd("web", "--port", port, status=1).stderr
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in refusal
    assert "65536 is not a port" in daemon.jobd("web", "--port", 65536, status=2).stderr
    daemon.stop()
    assert "no daemon answers" in daemon.jobd("web", status=3).stderr
