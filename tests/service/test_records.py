"""Backups, expiry and the daemon's log."""

import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobd.state import schema
from jobd.state.store import open_store
from tests.harness import until
from tests.service.support import GATE, hook


def back_up(daemon):
    status, data = daemon.request("POST", "/v1/backup")
    assert status == 200
    return data


def restore(daemon, data):
    daemon.stop()
    state = daemon.settings["state_dir"]
    for file in state.glob("jobd.db*"):
        file.unlink()
    (state / "jobd.db").write_bytes(data)
    daemon.start()


def test_a_backup_taken_under_a_running_job_can_be_restored(daemon):
    empty = back_up(daemon)
    running, held = (
        daemon.submit(f"{GATE}; exit 3"),
        daemon.submit("echo $A", env={"A": "kept"}, hold=True),
    )
    workdir = daemon.reach(running, state="running")["workdir"]
    data, later = back_up(daemon), daemon.submit("true")
    daemon.ended(later)
    restore(daemon, data)
    assert [job["id"] for job in daemon.jobs()] == [running, held]
    Path(workdir, "go").touch()
    daemon.act(held, "release")
    assert [job["exit_code"] for job in daemon.all_ended()] == [3, 0]
    assert daemon.logs(held) == "kept\n"
    assert daemon.submit("true", hold=True) > later
    assert not list(daemon.settings["state_dir"].glob("backup*"))

    restore(daemon, empty)
    assert daemon.submit("true", hold=True) > later


@pytest.mark.anyio
async def test_a_migration_takes_a_backup_first_and_the_old_version_refuses_its_result(
    daemon, monkeypatch
):
    job, steps = daemon.submit("true", hold=True), schema.migrations()
    daemon.act(job, "cancel")
    daemon.stop()
    path = daemon.settings["state_dir"] / "jobd.db"
    monkeypatch.setattr(schema, "migrations", lambda: [*steps, "DELETE FROM events;"])
    async with open_store(str(path)):
        pass
    backup = path.with_name(f"jobd.db.format-{len(steps)}")
    assert backup.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT DISTINCT job FROM events").fetchall() == [(job,)]
    assert "from a newer jobd" in daemon.jobd("serve", "--config", daemon.config, status=1).stderr
    backup.rename(path)
    assert daemon.start().states(job)[-1] == "cancelled"


def test_events_and_records_expire_but_not_before_hooks_have_heard(make_daemon, notebook, tmp_path):
    daemon = make_daemon(cleanup={"events": "1s", "records": "1s", "succeeded": "0s"}).start()
    hook(daemon, "idle", "management", "pass")
    note = notebook.note("event.job.user and event.seq")
    hook(daemon, "late", "transition", f"os.path.exists('{tmp_path}/go') or os._exit(1); {note}")
    gone, kept = daemon.submit("echo hello"), daemon.submit("false")
    log = Path(daemon.show(kept)["stdout"].replace(f"/{kept}.", f"/{gone}."))
    daemon.ended(kept)
    daemon.reach(gone, workdir_state="removed")
    owed = [e["seq"] for e in daemon.api("GET", "/v1/events")["events"] if e["kind"] == "state"]
    (tmp_path / "go").touch()
    until(lambda: daemon.request("GET", f"/v1/jobs/{gone}")[0] == 404)
    until(lambda: not daemon.sql("SELECT * FROM events"))
    assert notebook.read() == owed
    assert daemon.request("GET", f"/v1/events?after={owed[0]}")[0] == 410
    assert [job["id"] for job in daemon.jobs()] == [kept]
    assert not log.exists()


def test_the_log_has_fields_and_job_ids_and_no_environment(daemon):
    secret = {"env": {"A": "swordfish"}, "base_env": {"B": "swordfish"}}
    missing, held = (
        daemon.submit(command=["no\nlevel=error"], **secret),
        daemon.submit("true", hold=True, **secret),
    )
    daemon.act(held, "cancel", message='why"\njob=99')
    daemon.all_ended()
    daemon.stop()
    entries = [
        dict(word.split("=", 1) for word in shlex.split(line))
        for line in daemon.log.read_text().splitlines()
    ]
    assert {entry["level"] for entry in entries} == {"info"}
    last = {int(entry["job"]): entry["state"] for entry in entries if "job" in entry}
    assert last == {missing: "failed", held: "cancelled"}
    assert "swordfish" not in str(entries)
