"""The alert rules, the dashboard and the manual, against a real Prometheus and a live daemon."""

import json
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from tests.clusters.servers import SYSTEM_PATH, Server, free_port, is_listening, require
from tests.harness import until
from tests.plugins.support import EXAMPLES, ROOT, miniq

RULES = (ROOT / "monitoring/alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)
DASHBOARD = json.loads((ROOT / "monitoring/dashboard.json").read_text())
MANUAL = (ROOT / "docs/monitoring.md").read_text()


class Prometheus:
    def __init__(self, port):
        self.port = port

    def get(self, path, **parameters):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", f"{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ready(self):
        return is_listening(self.port) and self.get("/-/ready")[0] == 200

    def api(self, path, **parameters):
        status, body = self.get(f"/api/v1/{path}", **parameters)
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def firing(self):
        return {each["metric"]["alertname"] for each in self.query('ALERTS{alertstate="firing"}')}


@pytest.fixture
def watched(make_daemon, tmp_path):
    """A daemon, and a Prometheus that is set up as the manual says but has no patience."""
    require("Prometheus", "prometheus")
    with free_port() as port, free_port() as own_port:
        address = f"127.0.0.1:{port}"
        daemon = make_daemon(
            metrics={"listen": address},
            plugin_dirs=[EXAMPLES],
            backends={"mini": miniq(tmp_path), "packed": {"driver": "workers", "on": "mini"}},
        ).start()
        (tmp_path / "alerts.yml").write_text(re.sub(r"for: \w+", "for: 1s", RULES))
        documented = re.search("```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
        (tmp_path / "prometheus.yml").write_text(
            "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
            + documented.replace("127.0.0.1:9817", address)
        )
        argv = [
            "prometheus",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/series",
            f"--web.listen-address=127.0.0.1:{own_port}",
        ]
        prometheus = Prometheus(own_port)
        with closing(Server(argv, {"PATH": SYSTEM_PATH}, tmp_path / "prometheus.log")) as server:
            server.start(prometheus.ready)
            yield daemon, prometheus


def dashboard_queries():
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            yield re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            yield re.sub(r"label_values\((\w+), (\w+)\)", r'\1{\2!=""}', variable["query"])


def selectors(query):
    """Each metric in a query, with its matchers. Any word that is no syntax counts as one."""
    bare = re.sub(r"\b(by|without) \(.*?\)|\[\w+\]|\w+\(|\b(and|or|sum)\b", " ", query)
    return re.findall(r"\b[a-z_]+(?:\{.*?\})?", bare)


def test_every_query_finds_its_metrics_and_outages_raise_alerts(watched):
    daemon, prometheus = watched
    until(lambda: prometheus.query("jobd_batch_command_seconds_count"))
    [group] = prometheus.api("rules")["groups"]
    assert [rule["name"] for rule in group["rules"]] == ALERTS
    for query in [*(rule["query"] for rule in group["rules"]), *dashboard_queries()]:
        prometheus.query(query)
        assert selectors(query), query
        for selector in selectors(query):
            assert prometheus.api("series", **{"match[]": selector}), f"{selector} in {query}"

    outages = {"JobdDown", "JobdBackendDown"}
    until(lambda: not prometheus.firing() & outages)
    (daemon.root / "spool").rename(daemon.root / "away")
    until(lambda: "JobdBackendDown" in prometheus.firing())
    (daemon.root / "away").rename(daemon.root / "spool")
    until(lambda: not prometheus.firing() & outages)
    daemon.stop()
    until(lambda: "JobdDown" in prometheus.firing())


def test_each_alert_passes_a_unit_test():
    require("Prometheus", "promtool")
    tests = ROOT / "monitoring/alerts.test.yml"
    done = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"- alertname: (\w+)", tests.read_text())) == set(ALERTS)


def test_each_alert_has_a_runbook_entry():
    assert re.findall(r"^### (\w+)\n\n\w", MANUAL, re.MULTILINE) == ALERTS
