"""Connectors in the shape of GRIA's, through a real daemon."""

import json
import os
import pwd
import shutil
import tempfile
from pathlib import Path

import anyio
import pytest

from jobd.drivers.contract import Tracked
from jobd.drivers.gria import in_job_dir
from jobd.drivers.gria.calls import Call
from jobd.drivers.gria.files import templates_of
from jobd.host.agents import Agents
from jobd.wire.views import Usage
from tests.harness import alive, process_state, until
from tests.plugins.support import RESISTS, WAITS, connector, driver_for, pid_of, release, says


@pytest.fixture
def start(make_daemon, tmp_path):
    def start(body=None, **settings):
        table = connector(tmp_path, body, **settings)
        return make_daemon(plugin_dirs=[tmp_path], backends={"site": table}).start()

    return start


def job_dir(daemon, job):
    [folder] = (daemon.root / "jobs").glob(f"*/jobs/0/{job}-*")
    return folder


def notes(daemon, job):
    return [event["message"] for event in daemon.history(job) if event["kind"] == "note"]


def test_what_a_connector_is_given_and_where_its_words_go(start):
    daemon = start("""
        def submit(self, job):
            MiniConnector.submit(self, job)
            self.remembered = True
            facts = [os.getcwd(), os.environ["JOBD_DIR"], job.executableName, job.arguments]
            platformUtils.writeToFile("facts", __import__("json").dumps(facts))

        def jobStatus(self):
            loguser.info("remembered: %s", hasattr(self, "remembered"))
            MiniConnector.jobStatus(self)
    """)
    job = daemon.submit("true")
    # An empty one that is written during jobStatus is taken for the connector's.
    mark = "until [ -s .FAILED ]; do [ -e .connector-asked ] || touch .FAILED; sleep 0.05; done"
    marked = daemon.submit(f'(cd "$JOBD_DIR"; {mark}); {WAITS}')
    explained = daemon.submit('echo diverged >"$JOBD_DIR/.FAILED"; ' + WAITS)
    assert daemon.ended(job)["state"] == "succeeded"

    folder = job_dir(daemon, job)
    cwd, variable, executable, arguments = json.loads((folder / "facts").read_text())
    assert (cwd, variable, arguments) == (str(folder), str(folder), [])
    token = folder.name.partition("-")[2]
    assert executable.endswith(f"/submissions/{token}/frame")
    assert f'exec "{executable}"' in (folder / "MiniTemplate.frame").read_text()
    assert (folder / ".FAILED").exists()
    assert f"backend site: job {job}: submitting {executable}" in daemon.log.read_text()
    assert f"miniq took it as {(folder / 'miniq.id').read_text()}" in notes(daemon, job)
    assert notes(daemon, job).count("remembered: False") == 1
    driver = driver_for(daemon.settings["backends"]["site"], daemon.root)
    attempt = Tracked(job, token, 0, os.geteuid(), exited=True)
    usage = anyio.run(driver.usage, [attempt], backend="trio")
    assert usage == {job: Usage(reports={"urn:miniq:jobs": 1})}

    release(daemon, explained)
    assert daemon.ended(explained)["message"] == "diverged"
    release(daemon, marked)
    assert daemon.ended(marked)["message"] == "it was marked as failed"


def test_false_claims_end_no_job_and_delete_nothing(start):
    daemon = start(
        """
        def running(self):
            return not os.path.exists(".STARTED")
        """,
        poll_interval="1h",  # So the frame never looks for `.CANCEL`.
        settle="0s",
    )
    job = daemon.submit("echo $PPID >pid.new; mv pid.new pid; " + WAITS)
    frame = pid_of(daemon, job)
    until(lambda: process_state(frame) == "S")  # It has had its last look for `.CANCEL`.
    workdir = Path(daemon.show(job)["workdir"])
    daemon.act(job, "cancel")
    until((job_dir(daemon, job) / ".KILLED").exists)
    assert daemon.reach(job, reason="lock-held")["state"] == "cancelling"
    assert workdir.exists()
    (workdir / "go").touch()
    daemon.reach(job, state="cancelled", workdir_state="removed")


def test_an_exception_means_that_it_could_not_tell(start, tmp_path):
    daemon = start(f"""
        def jobStatus(self):
            if os.path.exists("{tmp_path}/outage"):
                platformUtils.writeToFile(".FAILED", "")
                raise OSError("no server")
            MiniConnector.jobStatus(self)
    """)
    patient, stubborn = daemon.submit(WAITS), daemon.submit(RESISTS)
    pid = pid_of(daemon, stubborn)
    daemon.reach(patient, state="running")
    (tmp_path / "outage").touch()
    words = "jobStatus raised OSError: no server (Mini.py, line "
    says(lambda: daemon.show(patient)["message"], words)
    release(daemon, patient)
    daemon.act(stubborn, "cancel")
    until(lambda: not alive(pid))
    for job, state in (patient, "finishing"), (stubborn, "cancelling"):
        daemon.reach(job, state=state, reason="backend-down")

    (tmp_path / "outage").unlink()
    assert daemon.ended(patient)["state"] == "succeeded"
    assert daemon.ended(stubborn)["state"] == "cancelled"


def test_a_failed_submit_is_tried_again_and_a_silent_connector_still_ends_jobs(start, tmp_path):
    body = f"""
        def submit(self, job):
            if not os.path.exists("{tmp_path}/tried"):
                platformUtils.writeToFile("{tmp_path}/tried", "")
                raise OSError("no server")
            subprocess.Popen([job.executableName, *job.arguments])
            return "n1"

        def jobStatus(self):
            pass
    """
    daemon = start(body, settle="0.2s", prologue=f"echo before >>{tmp_path}/runs")
    ended = daemon.ended(daemon.submit(f"echo ran >>{tmp_path}/runs"))
    assert (ended["state"], ended["native_id"]) == ("succeeded", "n1")
    assert (tmp_path / "runs").read_text() == "before\nran\n"


def test_connectors_that_share_a_folder_get_their_own_templates(tmp_path):
    for name in ("CondorTemplate.frame", "CondorTemplate.jdf", "PBSTemplate.jdf", "job.jdf"):
        (tmp_path / name).touch()
    own = ["CondorTemplate.frame", "CondorTemplate.jdf"]
    assert templates_of(f"{tmp_path}/CondorConnector.py", b"job.arguments") == own
    assert templates_of(f"{tmp_path}/site.py", b"open('job.jdf')") == ["job.jdf"]


def call(folder, method, body, **env):
    source = f"""
import os, platformUtils, signal
from RMConnector import RMConnector, ScriptNotFound
class Connector(RMConnector):
    MIN_API_VERSION = 1
    {body}
"""
    return Call(
        path="/plugins/site.py", source=source.encode(), method=method, folder=str(folder),
        env={"PATH": os.defpath, **env}, timeout=60,
    )  # fmt: skip


@pytest.fixture
async def in_an_agent():
    agents = Agents([in_job_dir.__name__])
    yield lambda work, asked, uid=None: agents.call(uid or os.geteuid(), 90, work, asked)
    await agents.aclose()


@pytest.mark.anyio
async def test_a_call_that_dies_has_said_nothing(in_an_agent, tmp_path):
    body = "def jobStatus(self): os.kill(os.getpid(), signal.SIGKILL)"
    status = await in_an_agent(in_job_dir.status, call(tmp_path, "jobStatus", body))
    assert (status.result.error, status.result.broken) == (
        "jobStatus died of signal 9 (Killed)",
        True,
    )


@pytest.mark.anyio
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
async def test_a_call_has_the_owners_rights(in_an_agent):
    nobody = pwd.getpwnam("nobody").pw_uid
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users.
        shutil.chown(folder, nobody)
        body = "def jobStatus(self): platformUtils.writeToFile('.FAILED', 'not running')"
        status = await in_an_agent(in_job_dir.status, call(folder, "jobStatus", body), nobody)
        marker = await anyio.Path(folder, ".FAILED").stat()
    assert (status.not_running, marker.st_uid, marker.st_size) == (True, nobody, 0)
    assert [line.text for line in status.result.lines] == ["not running"]
