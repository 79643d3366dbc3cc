"""A worker of any earlier version obeys today's letters, and today's daemon reads its reports.

A worker's script carries all of its code, so the saved script is that version's worker.
"""

import sys
from contextlib import closing

import pytest

from tests.formats.make_worker import BACKENDS, SAVED
from tests.harness import Daemon, stopped, until

# jobd, but its workers are the saved one.
PROGRAM = """
import gzip, json, sys
from msgspec.structs import replace
from jobd.cli.main import main
from jobd.drivers.workers.driver import WorkersDriver
saved, todays = json.load(gzip.open({path!r})), WorkersDriver.worker_spec
WorkersDriver.worker_spec = lambda self: replace(
    todays(self), script=saved["script"], command=(sys.executable, saved["settings"]), name="saved"
)
sys.exit(main())
"""
FOR_EVER = "echo $$; while sleep 0.05; do :; done"


@pytest.fixture(scope="module", params=sorted(SAVED.iterdir()), ids=lambda path: path.name)
def daemon(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved-worker")
    with closing(Daemon(root, backends=BACKENDS, default_backend="packed")) as daemon:
        daemon.program = [sys.executable, "-c", PROGRAM.format(path=str(request.param))]
        yield daemon.start()


def running(daemon, shell=FOR_EVER, **spec):
    job = daemon.submit(shell, **spec)
    until(lambda: daemon.logs(job))
    assert daemon.show(daemon.reach(job, state="running")["worker"])["name"] == "saved"
    return job


def test_an_order_is_carried_out_and_its_end_is_told(daemon, tmp_path):
    shell = (
        'echo "$PWD $BASE $OWN $CUDA_VISIBLE_DEVICES $(umask) $(ulimit -Sn)"; echo warned >&2;'
        'echo n=1 >"$JOBD_ATTRS"; echo spoiled >"$JOBD_DIR/.FAILED"; exit 3'
    )
    job = daemon.submit(
        shell, cwd=str(tmp_path), base_env={"BASE": "a", "PATH": daemon.env["PATH"]},
        env={"OWN": "é"}, gpus=1, umask="027", limits={"nofile": 99}, stdout="out",
    )  # fmt: skip
    view = daemon.ended(job)
    assert (view["exit_code"], view["message"], view["attrs"]) == (3, "spoiled", {"n": "1"})
    assert view["usage"]["wall_seconds"] > 0
    assert (tmp_path / "out").read_text() == f"{tmp_path} a é 5 0027 99\n"
    assert daemon.logs(job, "stderr") == "warned\n"
    assert daemon.show(view["worker"])["name"] == "saved"


def test_a_running_job_is_controlled(daemon):
    job = running(daemon, f"""trap 'echo heard=yes >"$JOBD_ATTRS"' WINCH; {FOR_EVER}""")
    pid = int(daemon.logs(job))
    daemon.act(job, "suspend")
    daemon.reach(job, state="suspended")
    until(lambda: stopped(pid))
    daemon.act(job, "resume")
    daemon.reach(job, state="running")
    daemon.act(job, "signal", signal="WINCH")
    daemon.reach(job, attrs={"heard": "yes"})
    daemon.act(job, "vacate", grace="1h")
    daemon.reach(job, state="running", attempt=2)
    daemon.act(job, "modify", time_limit="1s")
    assert daemon.ended(job)["reason"] == "time-limit"


def test_waiting_jobs_are_hurried_and_taken_back(daemon):
    blocker = running(daemon, cpus=2)
    # A worker is given more than one round ahead only while its jobs are ending quickly.
    daemon.reach(unwanted := daemon.submit("true", cpus=2), state="queued")
    daemon.act(unwanted, "cancel")
    assert daemon.ended(unwanted)["started_at"] is None
    daemon.reach(hurried := daemon.submit("true", cpus=2), state="queued")
    daemon.act(hurried, "start")
    assert daemon.ended(hurried)["state"] == "succeeded"
    daemon.act(blocker, "cancel")
    assert daemon.ended(blocker)["state"] == "cancelled"


def test_an_end_is_found_after_a_restart(daemon, tmp_path):
    job = running(daemon, f"echo ready; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 5")
    daemon.kill()
    (tmp_path / "go").touch()
    reports = lambda: daemon.root.glob("jobs/**/report.*[0-9]")  # noqa: E731
    until(lambda: any(b'"finished"' in path.read_bytes() for path in reports()))
    assert daemon.start().ended(job)["exit_code"] == 5
