"""What a worker needs on its node, what it does there alone, and what it leaves."""

import ast
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jobd
from jobd.drivers.workers import bundle, sizes
from jobd.drivers.workers.node import time_left
from jobd.wire.terms import Resources
from tests.faults import kin
from tests.harness import LOCAL, ApiError, alive, until
from tests.service.support import hook
from tests.workers import insiders


def test_the_bundle_imports_only_itself_and_the_standard_library():
    sources = bundle.sources()
    for module, text in sources.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                needs = [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module not in sources:
                needs = [f"{node.module}.{each.name}" for each in node.names]
            else:
                continue
            for name in needs:
                assert name in sources or name.split(".")[0] in sys.stdlib_module_names, module


@pytest.mark.parametrize("found", ["cannot be run", "is Python 3.6.8"])
def test_waiting_jobs_say_what_is_wrong_with_the_python(make_packed, tmp_path, found):
    python = tmp_path / "python"
    if "3.6" in found:
        python.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.6.8\n')
        python.chmod(0o755)
    daemon = make_packed(python=python)

    view = daemon.reach(daemon.submit("true"), reason="back-off")

    assert f"needs Python 3.11 or newer, but on {os.uname().nodename}" in view["message"]
    assert f"{python} {found}; name another with `python`" in view["message"]


def test_a_worker_needs_neither_the_daemon_nor_its_installation(make_daemon, tmp_path):
    installed = tmp_path / "installed"
    shutil.copytree(jobd.__path__[0], installed / "jobd")
    packed = {"driver": "workers", "on": "parent", "worker": {"cpus": 2}, "idle": "1s"}
    daemon = make_daemon(backends={"packed": packed | {"max_workers": 1}, "parent": LOCAL})
    daemon.launcher = ["env", f"--chdir={installed}"]
    first = insiders.start(daemon.start())
    # It can start only after the first, whose runner is ended so that it needs a new one.
    given = daemon.submit(f"touch {tmp_path}/ran.$JOBD_ID", cpus=2)
    daemon.reach(given, state="queued")
    until(lambda: not list(tmp_path.glob("jobs/**/order.*")))

    daemon.kill()
    until(lambda: not kin.running_from(installed, kin.AGENT))  # One may have been starting.
    shutil.rmtree(installed)
    os.kill(first.runner, signal.SIGTERM)

    until(lambda: not alive(first.python))
    assert (tmp_path / f"ran.{given}").exists()
    assert not first.scratch.exists()
    daemon.launcher = []
    assert daemon.start().ended(given)["state"] == "succeeded"
    assert daemon.ended(daemon.show(given)["worker"])["state"] == "succeeded"


def test_a_worker_that_is_told_to_end_gives_notice_and_leaves_nothing(make_packed):
    daemon = make_packed(max_workers=1)
    noted = "trap 'touch \"$ROOT/noticed\"' USR1"
    saver = insiders.start(daemon, noted, preemptible=True, notice_signal="USR1", grace="1h")
    polite = insiders.start(daemon, "trap 'exit 0' TERM")

    os.kill(saver.python, signal.SIGTERM)

    assert "its worker, job" in daemon.ended(polite.job)["message"]
    until((daemon.root / "noticed").exists)
    assert (alive(saver.pid), saver.scratch.exists()) == (True, False)
    insiders.let_go(daemon)
    view = daemon.ended(saver.job)
    assert (view["state"], view["attempt"]) == ("succeeded", 2)


def test_an_end_that_a_killed_runner_did_not_report_is_not_lost(make_packed):
    daemon = make_packed(worker={"cpus": 1}, max_workers=1, idle="1h")
    # Brief jobs go to a runner ahead of time, and it reports them together.
    text = f"echo $JOBD_INDEX >>{daemon.root}/ran; [ $((JOBD_INDEX % 50)) != 0 ] || kill -9 $PPID"
    jobs = daemon.submit(text, array="1-160")

    views = [daemon.ended(job) for job in jobs]

    assert [n for n, view in enumerate(views, 1) if view["state"] != "succeeded"] == [50, 100, 150]
    assert sorted(map(int, (daemon.root / "ran").read_text().split())) == [*range(1, 161)]


@pytest.mark.soak
def test_a_worker_that_cannot_report_finishes_its_job_and_leaves(make_packed):
    daemon = make_packed(idle="1s")
    inside = insiders.start(daemon)
    [folder] = daemon.root.glob(f"jobs/**/{daemon.show(inside.job)['worker']}-*/")
    daemon.kill()
    moved = folder.rename(daemon.root / "elsewhere")

    insiders.let_go(daemon)

    until(lambda: not alive(inside.python))
    assert not inside.scratch.exists()
    moved.rename(folder)
    assert daemon.start().ended(inside.job)["state"] == "succeeded"


def test_each_job_has_a_tmpdir_of_its_own_which_goes_with_the_worker(make_packed):
    daemon = make_packed(max_workers=1, idle="1s")
    keeper = insiders.start(daemon, 'touch "$TMPDIR/mine"; echo "$TMPDIR" >"$ROOT/tmpdir"')
    own = Path((daemon.root / "tmpdir").read_text().strip())

    other = daemon.ended(daemon.submit('touch "$TMPDIR/x"; ls -A "$TMPDIR"'))

    assert daemon.logs(other["id"]) == "x\n"
    insiders.let_go(daemon)
    until(lambda: not alive(keeper.python))
    assert not own.parent.exists()


def test_a_worker_whose_folder_is_deleted_runs_nothing_twice_at_once_and_fails(make_packed):
    daemon = make_packed(worker={"cpus": 1}, max_workers=1, idle="1h")
    is_alone = '[ $JOBD_ATTEMPT = 1 ] || exec flock -n "$ROOT/held" true'
    first = insiders.start(daemon, f'{is_alone}; exec 7>"$ROOT/held"; flock 7', retries=1)
    worker = daemon.reach(first.job, state="running")["worker"]

    shutil.rmtree(first.scratch)
    os.kill(first.runner, signal.SIGKILL)

    until(lambda: daemon.show(first.job)["attempt"] == 2)
    assert not alive(first.pid)
    assert daemon.ended(first.job)["state"] == "succeeded"
    view = daemon.ended(worker)
    assert view["state"] == "failed"
    assert f"its code in {first.scratch} on {os.uname().nodename} has been" in view["message"]


def test_a_worker_with_too_few_devices_fails_at_its_start(tmp_path):
    env = {
        "PATH": os.environ["PATH"], "JOBD_DIR": str(tmp_path), "JOBD_TOKEN": "1-a",
        "CUDA_VISIBLE_DEVICES": "3", "JOBD_WORKER_SIZE": sizes.as_told(Resources(gpus=2)),
        "TMPDIR": str(tmp_path),
    }  # fmt: skip
    told = '{"idle": 1, "kill_grace": 1, "settle": 0}'
    (script := tmp_path / "script").write_text(bundle.script())

    assert subprocess.run(["sh", script, sys.executable, told], env=env).returncode == 1
    assert "was to have 2 GPUs, but CUDA_VISIBLE_DEVICES" in (tmp_path / ".FAILED").read_text()
    assert sorted(os.listdir(tmp_path)) == [".FAILED", "script"]


@pytest.mark.parametrize("claim", ["at={long_ago}", "at={now}\nprologue_at={long_ago}"])
def test_a_workers_time_counts_from_its_claim_or_its_prologue(tmp_path, claim):
    fields = claim.format(now=time.time(), long_ago=time.time() - 5000)
    (tmp_path / ".STARTED").write_text(f"jobd-marker 1\n{fields}\nend\n")
    assert 4000 < time_left(10_000, str(tmp_path)) <= 4990


@pytest.mark.soak
def test_a_worker_follows_what_hooks_make_of_it(make_packed):
    daemon = make_packed(worker={"cpus": 4}, max_workers=1)
    with pytest.raises(ApiError, match="is only for workers"):
        daemon.submit("true", labels={"jobd.worker": "packed"})

    hook(daemon, "rule", "submit", "event.spec.backend = 'packed'")
    wide = daemon.submit("true", cpus=4)
    until(lambda: "a worker cannot go to packed" in daemon.show(wide)["message"])

    hook(daemon, "rule", "submit", "if event.spec.labels: event.spec.cpus = 1")
    until(lambda: "a hook makes them too small" in daemon.show(wide)["message"])
    assert daemon.jobd("list", "--all", "--label", "jobd.worker=packed").stdout == ""

    first = insiders.start(daemon)
    assert b'"cpus":1,' in Path(f"/proc/{first.python}/environ").read_bytes()
    insiders.let_go(daemon)
