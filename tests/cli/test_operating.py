"""Backends, hooks, reloading, backups and usage."""

import csv
import json
import sqlite3
import typing
from contextlib import closing

from jobd.cli import main
from jobd.wire.management import HookEvent
from jobd.wire.views import UsageRow
from tests.cli.support import answered, gated, label, ready
from tests.harness import LOCAL, until


def test_drains_show_and_are_undone(daemon, tmp_path):
    job = ready(daemon, gated(tmp_path / "go"))
    assert daemon.jobd("node", "list").stdout.splitlines()[1].split()[-1] == str(job)
    [node] = json.loads(daemon.jobd("node", "list", "--json").stdout)
    assert (node["backend"], node["jobs"]) == ("here", [job])

    daemon.jobd("backend", "drain", "--intake", "--queue", "long")
    daemon.jobd("backend", "drain", "here")
    assert "starts no jobs; takes no jobs for long" in daemon.jobd("status").stdout
    assert f"job {job}: given notice" in daemon.jobd("backend", "flush", "--grace", "1s").stdout
    daemon.reach(job, state="waiting", reason="drained")
    assert daemon.jobd("backend", "resume").stdout == "backend here: takes and starts jobs\n"
    daemon.reach(job, state="running")

    assert json.loads(daemon.jobd("backend", "suspend", "--json").stdout)[0]["id"] == job
    daemon.reach(job, state="suspended")
    assert daemon.jobd("backend", "list").stdout.splitlines()[1].split()[2] == "suspended"
    daemon.jobd("backend", "resume")
    daemon.reach(job, state="running")


def test_a_dry_run_names_the_jobs_and_holds_nothing_back(daemon, tmp_path):
    job = ready(daemon, gated(tmp_path / "go"))
    for verb, said in (
        ("flush", f"job {job}: would be given notice"),
        ("suspend", f"job {job}: would be told to suspend"),
        ("resume", "no job would be told to resume"),
    ):
        assert daemon.jobd("backend", verb, "--dry-run").stdout == f"{said}\n"
    assert daemon.request("POST", "/v1/stop", {"dry_run": True})[0] == 400
    assert daemon.states(job)[-1] == "running"
    assert not any(daemon.api("GET", "/v1/backends")[0]["restraints"].values())
    assert daemon.jobd("events", "--management").stdout == ""


def test_reload_and_the_audit_trail(daemon):
    daemon.settings["backends"] = {"here": LOCAL, "there": LOCAL}
    daemon.write_config()
    assert "there" in daemon.jobd("reload").stdout
    for words in (["backend", "drain"], ["node", "dead", "n1"]):
        assert "here, there" in daemon.jobd(*words, status=2).stderr
    assert "cannot" in daemon.jobd("node", "drain", "n1", "--backend", "there", status=1).stderr
    daemon.config.write_text("sokcet = 1")
    assert "socket" in daemon.jobd("reload", status=2).stderr
    daemon.write_config()

    *_, drain, reload = daemon.jobd("events", "--management").stdout.splitlines()
    assert "node drain n1" in drain
    assert ": unsupported: " in drain
    assert "reload: invalid: " in reload


def test_a_hook_is_imported_switched_and_deleted(daemon, tmp_path):
    source = 'def hook(event):\r\n    event.reject("not today")\r\n'
    (tmp_path / "no.py").write_text(source, encoding="utf-16")
    daemon.jobd("hook", "import", "no", "no.py", "--event", "submit", "--order", 5)
    assert "not today" in daemon.jobd("submit", "true", status=1).stderr
    daemon.jobd("hook", "disable", "no")
    listed = daemon.jobd("hook", "list").stdout.splitlines()[1]
    assert listed.split() == ["no", "submit", "5", "30s", "disabled", "imported"]
    daemon.jobd("hook", "enable", "no")
    daemon.jobd("hook", "delete", "no")
    assert json.loads(daemon.jobd("hook", "list", "--json").stdout) == []
    (tmp_path / "no.py").write_bytes(b"# caf\xe9")
    refused = daemon.jobd("hook", "import", "no", "no.py", "--event", "submit", status=2)
    assert "no.py, line 1 is not valid UTF-8" in refused.stderr
    [event] = [o for o in main.load("hook import").options["options"] if o.name == "event"]
    assert event.offers == typing.get_args(HookEvent)


def test_a_backup_is_private_and_replaces_nothing_unasked(shared, tmp_path):
    job, path = shared.submit("true"), tmp_path / "jobd.db"
    path.write_text("precious")
    assert "--force" in shared.jobd("backup", path, status=1).stderr
    assert path.read_text() == "precious"
    shared.jobd("backup", path, "--force")
    shared.jobd("backup", "new.db", cwd=tmp_path)
    assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}
    with closing(sqlite3.connect(path)) as copy:
        assert copy.execute("SELECT id FROM jobs WHERE id = ?", [job]).fetchall() == [(job,)]
    assert "No such file" in shared.jobd("backup", tmp_path / "no" / "a.db", status=1).stderr
    live = shared.settings["state_dir"] / "jobd.db"
    assert "daemon's own" in shared.jobd("backup", live, "--force", status=2).stderr


def test_a_backup_that_is_cut_short_leaves_the_old_one(unstarted, tmp_path):
    folder = tmp_path / "backups"
    folder.mkdir()
    (folder / "a.db").write_text("old")
    part = b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nonly a part"
    words = ["backup", "--force", folder / "a.db"]
    assert answered(unstarted, words, {"state_dir": "/"}, part).returncode == 3
    assert {each.name: each.read_text() for each in folder.iterdir()} == {"a.db": "old"}


def test_usage_as_a_table_and_for_spreadsheets(shared, tag):
    for project in ("=1+1", " @a;-b", 'plain, "too"\n'):
        shared.ended(shared.submit("true", time_limit="1h", labels=tag | {"project": project}))
    words = ["usage", label(tag), "--by", "label:project", "--since", "1h"]
    assert shared.jobd(*words).stdout.count("/ 1h") == 3
    heading, *rows = csv.reader(shared.jobd(*words, "--csv").stdout.splitlines())
    assert heading == ["label:project", *UsageRow.__struct_fields__[1:]]
    assert [row[0] for row in rows] == ["' @a;'-b", "'=1+1", r'plain, "too"\n']
    assert json.loads(shared.jobd(*words, "--json").stdout)[1]["key"] == "=1+1"
    assert "no attempts" in shared.jobd(*words, "--until", "30m").stderr


def test_events_that_have_expired_are_explained(daemon):
    daemon.ended(daemon.submit("true"))
    daemon.stop()
    with closing(sqlite3.connect(daemon.settings["state_dir"] / "jobd.db")) as database, database:
        database.execute("UPDATE identity SET expired_through = 3")
    complaint = daemon.start().jobd("events", "-f", "--after", 1, status=1).stderr
    assert "would leave a gap" in complaint
    assert "without --after" in complaint


def test_nodes_and_queues_on_slurm(make_daemon, slurm):
    daemon = make_daemon(backends={"here": LOCAL, "cluster": slurm.backend}).start()

    def listed(noun):
        found = json.loads(daemon.jobd(noun, "list", "--backend", "cluster", "--json").stdout)
        return found[0]

    # Only the cluster can drain, so it need not be named.
    daemon.jobd("queue", "drain", "batch")
    daemon.jobd("node", "drain", "localhost", "--reason", "bad disk")
    try:
        assert "bad disk" in daemon.jobd("node", "list").stdout
        assert daemon.jobd("queue", "list").stdout.splitlines()[1].split()[:5] == (
            ["batch", "cluster", "yes", "yes", "no"]
        )
        number = daemon.submit("true", backend="cluster")
        until(lambda: daemon.show(number)["native_id"])
        job = daemon.show(number)
        daemon.jobd("hold", "--native-id", job["native_id"])
        assert daemon.show(job["id"])["state"] == "held"
    finally:
        daemon.jobd("node", "resume", "localhost")
        daemon.jobd("queue", "resume", "batch")
    assert listed("queue")["starting"]
    until(lambda: listed("node")["state"] == "up")  # Slurm first has to hear from it again.
