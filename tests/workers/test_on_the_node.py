"""What a worker needs on its node, what it does there alone, and what it leaves."""

import ast
import os
import shutil
import signal
import sys

import pytest

import jobd
from jobd.drivers.workers import bundle
from tests.harness import LOCAL, alive, until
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
