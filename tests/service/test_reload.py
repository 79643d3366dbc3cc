"""Changing a daemon under running jobs."""

import signal
from pathlib import Path

import pytest

from jobd.config import Limits
from jobd.wire.management import Cmd, ObjType, ReplyCode
from tests.harness import LOCAL, ApiError, until
from tests.service.support import GATE, audit, changes, hook, reload


def test_jobs_run_on_through_reloads_and_each_runs_once(slurm, make_daemon, tmp_path):
    backends = {"here": LOCAL | {"cpus": 2}, "cluster": slurm.backend}
    daemon = make_daemon(backends=backends).start()
    gated = [daemon.submit(f"{GATE}; exit 3", backend=name) for name in backends]
    workdirs = [daemon.reach(job, state="running")["workdir"] for job in gated]
    brief = []
    for turn in range(3):
        for name, size in (("here", 50), ("cluster", 2)):
            brief += daemon.submit(
                f"echo $JOBD_ID >>{tmp_path}/ran", array=f"1-{size}", backend=name
            )
        reload(daemon, backends=backends | {f"new{turn}": LOCAL})
    assert daemon.ended(daemon.submit("true", backend="new2"))["state"] == "succeeded"
    for workdir in workdirs:
        Path(workdir, "go").touch()
    assert [job["id"] for job in daemon.all_ended() if job["state"] != "succeeded"] == gated
    assert [(daemon.show(job)["exit_code"], daemon.show(job)["attempt"]) for job in gated] == [
        (3, 1)
    ] * 2
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == brief
    assert not [
        name for name in daemon.metrics() if name.startswith("jobd_backend_up") and "new0" in name
    ]


def test_a_reload_says_what_changed_and_from_what(daemon):
    backends = {
        "here": LOCAL | {"cpus": 2},
        "far": {"driver": "slurm", "bin_dir": "/none", "env": {"A": "swordfish"}},
    }
    server, here, far = reload(
        daemon, backends=backends, limits={"max_waiting": 9}, cleanup={"failed": "1h"}
    )
    assert changes(server) == {
        "limits.max_waiting": (str(Limits().max_waiting), "9"),
        "cleanup.failed": ("never", "3600s"),
    }
    assert (here["cmd"], here["objtype"], changes(here)) == (
        Cmd.SET,
        ObjType.BACKEND,
        {"cpus": ("8", "2")},
    )
    assert (far["cmd"], far["objname"]) == (Cmd.CREATE, "far")
    assert audit(daemon)[:3] == [server, here, far]
    assert reload(daemon) == []
    [dropped] = reload(daemon, backends={"here": backends["here"]})
    assert (dropped["cmd"], changes(dropped)["driver"]) == (Cmd.DELETE, ("slurm", ""))
    assert "swordfish" not in str(audit(daemon)) + daemon.log.read_text()


def test_a_bad_file_leaves_the_old_settings_in_force_and_says_why(daemon, tmp_path):
    job, good = daemon.submit(GATE), dict(daemon.settings)
    daemon.reach(job, state="running")
    (tmp_path / "broken.py").write_text("def hook(:")
    for bad, why in (
        ({"limits": {"max_wating": 1}}, "max_waiting"),
        ({"backends": {"here": LOCAL | {"cpus": "many"}}}, "cpus"),
        ({"backends": {"other": LOCAL}}, f"job {job} is still running"),
        ({"backends": {"here": {"driver": "slurm"}}}, "same driver"),
        ({"hooks": [{"event": "submit", "path": "broken.py"}]}, "broken.py"),
        ({"jobs_dir": tmp_path / "elsewhere"}, "needs a restart"),
        ({"not toml": 1}, "line"),
    ):
        with pytest.raises(ApiError, match=f"old settings stay in force.*{why}"):
            reload(daemon, **bad)
        daemon.settings = dict(good)
        assert audit(daemon)[-1]["reply_code"] == ReplyCode.INVALID
    assert daemon.log.read_text().count("Traceback") == 1  # The broken hook's.
    daemon.log.write_text("")
    assert daemon.ended(daemon.submit("true", backend="here"))["state"] == "succeeded"
    daemon.act(job, "cancel")
    daemon.reach(job, workdir_state="removed")
    reload(daemon, backends={"other": LOCAL})
    assert daemon.show(job)["backend"] == "here"


def test_sighup_reloads_and_picks_up_an_edited_hook(daemon, tmp_path):
    daemon.settings["hooks"] = [{"event": "submit", "path": "rule.py"}]
    daemon.write_config()
    for turn, word in enumerate(("first", "second"), start=1):
        (tmp_path / "rule.py").write_text(f"def hook(event): event.reject({word!r})")
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda turn=turn: len(audit(daemon)) == 2 * turn)
        with pytest.raises(ApiError, match=word):
            daemon.submit("true")
    assert [e["operation"] for e in audit(daemon)] == [
        "hook create",
        "reload",
        "hook set",
        "reload",
    ]
    with pytest.raises(ApiError, match="comes from the configuration"):
        daemon.api("POST", "/v1/hooks/rule/delete")
    daemon.config.write_text("sockit = 1")
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: "sockit" in daemon.log.read_text())


def test_a_hook_can_refuse_one_change_of_a_reload(daemon):
    hook(daemon, "no", "pre_management", "if event.cmd is Cmd.CREATE: event.reject('no more')")
    with pytest.raises(ApiError, match="no more"):
        reload(daemon, backends={"here": LOCAL, "new": LOCAL})
    assert [each["name"] for each in daemon.api("GET", "/v1/backends")] == ["here"]


def test_a_drain_stops_starts_takes_submissions_and_lasts_until_resumed(make_daemon):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    running = daemon.submit(GATE)
    daemon.reach(running, state="running")
    queued = daemon.submit("true")
    daemon.reach(queued, state="queued")
    daemon.api("POST", "/v1/backends/here/drain")
    daemon.reach(queued, state="waiting", reason="drained")
    daemon.submit("true")
    reload(daemon)
    daemon.kill()
    daemon.start()
    Path(daemon.show(running)["workdir"], "go").touch()
    assert daemon.ended(running)["state"] == "succeeded"
    assert [job["reason"] for job in daemon.jobs("state=waiting")] == ["drained"] * 2
    daemon.api("POST", "/v1/backends/here/resume")
    assert [job["state"] for job in daemon.all_ended()] == ["succeeded"] * 3
    assert changes(audit(daemon)[0]) == {"starts": ("[]", '["*"]')}
    assert changes(audit(daemon)[-1]) == {"starts": ('["*"]', "")}


def test_a_reload_enters_no_outage_in_a_local_jobs_history(daemon):
    job = daemon.reach(daemon.submit("sleep 600"), state="running")["id"]
    daemon.api("POST", "/v1/reload")
    daemon.jobd("cancel", job)
    assert "backend-down" not in [event["reason"] for event in daemon.history(job)]
