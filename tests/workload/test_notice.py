"""Attributes, notice, and the limits that lead to it."""

import json
import re
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from tests.harness import alive, until
from tests.promises.rig import Stubborn
from tests.workload.jobs import FOREVER, attempts, on_slots, publishing

ROOT = Path(__file__).parents[2]


def test_attributes_show_survive_and_leave_no_file(daemon):
    gate = daemon.root / "gate"
    job = daemon.submit(f"""printf 'progress=10\\nnote=a b' >"$JOBD_ATTRS"
        until [ -e {gate} ]; do sleep 0.02; done
        cat "$JOBD_ATTRS"; echo progress=100 >"$JOBD_ATTRS" """)
    daemon.reach(job, attrs={"progress": "10", "note": "a b"})
    assert {"progress": "10", "note": "a b"} in [event["attrs"] for event in daemon.history(job)]

    daemon.act(job, "modify", attrs={"outside": "yes", "note": ""})
    until(lambda: "outside" in next(daemon.root.glob("jobs/*/attrs/*.attrs")).read_text())
    daemon.kill()
    daemon.start()
    assert daemon.show(job)["attrs"] == {"progress": "10", "outside": "yes"}

    gate.touch()
    assert daemon.ended(job)["attrs"] == {"progress": "100", "outside": "yes"}
    assert sorted(daemon.logs(job).split()) == ["outside=yes", "progress=10"]
    until(lambda: not list(daemon.root.glob("jobs/*/attrs/*")))


def test_attributes_set_before_the_start_or_kept_from_an_end_reach_the_job(daemon):
    job = daemon.submit('cat "$JOBD_ATTRS"; echo left=over >"$JOBD_ATTRS"; exit 1', hold=True)
    daemon.act(job, "modify", attrs={"given": "early"})
    daemon.act(job, "release")
    daemon.ended(job)
    assert daemon.logs(job) == "given=early\n"

    daemon.act(job, "retry")
    daemon.reach(job, attempt=2, state="failed")
    assert sorted(daemon.logs(job).split()) == ["given=early", "left=over"]


@pytest.mark.parametrize("on_notice", ["exit 75", "exit 0", "exit 3", ":"])
def test_any_end_after_a_notice_signal_requeues_and_spends_no_retry(daemon, on_notice):
    job = publishing(daemon, on_notice=on_notice)
    workdir = daemon.show(job)["workdir"]
    daemon.act(job, "vacate", grace="1s" if on_notice == ":" else "5m")
    assert "vacating" in daemon.states(job)

    view = daemon.ended(job)
    assert (view["state"], view["attempt"], view["retries_used"]) == ("succeeded", 2, 0)
    assert view["workdir"] == workdir
    assert attempts(daemon, job)[0]["reason"] == "vacated"
    assert "cancelling" not in daemon.states(job)


@pytest.mark.parametrize(
    ("code", "ending"), [(0, ("succeeded", 1)), (75, ("succeeded", 2)), (3, ("failed", 1))]
)
def test_with_no_signal_the_exit_code_decides(daemon, code, ending):
    script = f"""[ $JOBD_ATTEMPT = 1 ] || exit 0
        until [ -e "$JOBD_DIR/.VACATE" ]; do sleep 0.02; done; exit {code}"""
    job = daemon.reach(daemon.submit(script, notice_signal="none"), state="running")["id"]
    daemon.act(job, "vacate")
    view = daemon.ended(job)
    assert (view["state"], view["attempt"]) == ending


def test_a_chosen_signal_is_the_one_sent(daemon):
    script = f"""[ $JOBD_ATTEMPT = 1 ] || exit 0
        trap 'echo usr1; exit 75' USR1; echo up=1 >"$JOBD_ATTRS"; {FOREVER}"""
    job = daemon.reach(daemon.submit(script, notice_signal="sigusr1"), attrs={"up": "1"})["id"]
    daemon.act(job, "vacate")
    daemon.ended(job)
    assert daemon.request("GET", f"/v1/jobs/{job}/logs?attempt=1")[1] == b"usr1\n"


def test_the_next_attempt_waits_until_the_last_is_dead(daemon):
    job = Stubborn(daemon)
    daemon.act(job.id, "vacate", grace="0s")
    until(lambda: daemon.show(job.id)["attempt"] == 2)
    assert not any(map(alive, job.pids))
    assert not job.lost_its_directory


def test_a_preemptible_job_gets_notice_before_its_time_limit(daemon):
    job = publishing(daemon, preemptible=True, time_limit="10m", grace="9m58s")
    assert daemon.ended(job)["state"] == "succeeded"
    first = attempts(daemon, job)[0]
    assert (first["reason"], first["exit_code"]) == ("time-limit", 75)


@pytest.mark.parametrize("system", ["slurm", "htcondor"])
def test_notice_comes_before_the_time_limit_on_a_cluster_too(request, system):
    # The cluster comes first, so that it is still there when the daemon is closed.
    cluster = request.getfixturevalue(system)
    daemon = request.getfixturevalue("make_daemon")(backends={"c": cluster.backend}).start()
    on_notice = '[ -e "$JOBD_DIR/.VACATE" ] && exit 75'
    job = publishing(daemon, on_notice=on_notice, preemptible=True, time_limit="10m", grace="9m57s")

    view = daemon.ended(job)
    assert (view["state"], view["attempt"], view["retries_used"]) == ("succeeded", 2, 0)
    first = attempts(daemon, job)[0]
    assert (first["reason"], first["exit_code"]) == ("time-limit", 75)
    notice = next(event for event in daemon.history(job) if event["state"] == "vacating")
    ran = datetime.fromisoformat(notice["at"]) - datetime.fromisoformat(first["started_at"])
    assert ran.total_seconds() > 2  # It first had the time that its grace leaves.


def test_a_stall_limit_ends_a_quiet_job_and_spares_a_busy_one(daemon):
    beat = 'n=0; while :; do n=$((n + 1)); echo n=$n >"$JOBD_ATTRS"; sleep 0.1; done'
    same = 'while :; do echo n=1 >"$JOBD_ATTRS"; sleep 0.1; done'
    busy = daemon.reach(daemon.submit(beat, stall_limit="3s"), state="running")["id"]
    view = daemon.ended(daemon.submit(same, stall_limit="3s"))
    assert (view["state"], view["reason"], view["workdir_state"]) == ("failed", "stalled", "kept")
    assert daemon.show(busy)["state"] == "running"


def test_the_manuals_render_job_draws_every_frame_exactly_once(make_daemon):
    script = ROOT / "examples/render/render.sh"
    page = (ROOT / "docs/preemption.md").read_text()
    assert script.read_text() in page
    daemon = on_slots(make_daemon, 1)
    # In place of the renderer: frames 10 and 20 last until the notice comes, and others no time.
    (daemon.root / "sleep").write_text(f"""#!/bin/sh
        [ ! -e "$JOBD_DIR/.VACATE" ] || exec {shutil.which("sleep")} 1 # Its signal comes later.
        grep -qx 'next_frame=[12]0' "$JOBD_ATTRS" 2>/dev/null || exit 0
        until [ -e "$JOBD_DIR/.VACATE" ]; do {shutil.which("sleep")} 0.02; done""")
    (daemon.root / "sleep").chmod(0o755)
    daemon.env["PATH"] = f"{daemon.root}:{daemon.env['PATH']}"
    (daemon.root / "render.sh").symlink_to(script)
    render, urgent = (line.split()[1:] for line in re.findall(r"(?m)^jobd submit [^#\n]*", page))

    job = daemon.jobd(*render).stdout.strip()
    for frame in ("10", "20"):
        until(lambda n=frame: daemon.show(job)["attrs"].get("next_frame") == n)
        if frame == "20":
            daemon.kill()
            daemon.start()
        daemon.jobd("wait", daemon.jobd(*urgent).stdout.strip())
    daemon.jobd("wait", job)

    frames = re.findall(r"frame (\d+)", (daemon.root / "frames.txt").read_text())
    assert frames == [str(n) for n in range(1, 101)]
    view = json.loads(daemon.jobd("show", "--json", job).stdout)
    assert (view["attempt"], view["attrs"]["progress"]) == (3, "100")
