"""The simulated cluster itself."""

import subprocess
from pathlib import Path

import pytest

from jobd.conformance import Stage
from jobd.conformance.cluster import open_cluster, until
from jobd.host import processes
from tests.conformance import standin
from tests.conformance.variants import Broken


class Impatient(standin.Mine):
    kill_wait = 0.1


def test_the_manual_shows_the_stand_in_that_is_tested():
    manual = Path(__file__).parents[2] / "docs" / "conformance.md"
    assert Path(standin.__file__).read_text() in manual.read_text()


def test_a_crash_of_the_stand_in_does_not_pass_for_an_outage(tmp_path):
    with (
        pytest.raises(RuntimeError, match="a slip of the author's"),
        open_cluster(Broken, tmp_path) as cluster,
    ):
        subprocess.run([cluster.bin_dir / "mystat"], capture_output=True)


def start(cluster, folder, prelude=""):
    """Runs a script that never ends, and returns its process id."""
    note = folder / "pid"
    note.touch()
    with cluster.queue() as queue:
        queue.submit(f'{prelude}\necho $$ >"$1"; exec sleep 600', arguments=[str(note)])
    return int(until(note.read_text, "the script to start"))


def test_a_script_that_ignores_a_cancel_is_killed(tmp_path):
    with open_cluster(Impatient, tmp_path) as cluster:
        start(cluster, tmp_path, "trap '' TERM")
        with cluster.queue() as queue:
            queue.cancel(*queue.entries)
        until(lambda: cluster.entries()[0].ended, "its end")
        [entry] = cluster.entries()
    assert (entry.cancelled, entry.exit_code, entry.signal) == (True, None, 9)


def test_suspending_resuming_and_signalling_reach_the_script(tmp_path):
    with open_cluster(standin.Mine, tmp_path) as cluster:
        stat = Path(f"/proc/{start(cluster, tmp_path)}/stat")
        with cluster.queue() as queue:
            queue.suspend(*queue.entries)
        until(lambda: ") T " in stat.read_text(), "the script to stop")
        with cluster.queue() as queue:
            queue.resume(*queue.entries)
            queue.signal(*queue.entries, "USR1")
        until(lambda: cluster.entries()[0].ended, "its end")
        assert cluster.entries()[0].signal == 10


def test_a_held_script_waits_for_its_release(tmp_path):
    with open_cluster(standin.Mine, tmp_path) as cluster:
        with cluster.queue() as queue:
            held = queue.submit("exit 3")
            queue.hold(*queue.find(held))
            queue.submit("true")
        until(lambda: cluster.entries()[1].ended, "the end of the one behind it")
        with cluster.queue() as queue:
            assert queue.entries[0].stage is Stage.HELD
            queue.release(*queue.find(held))
        until(lambda: cluster.entries()[0].ended, "its end")
        assert cluster.entries()[0].exit_code == 3


def test_no_script_outlives_the_cluster(tmp_path):
    with open_cluster(Impatient, tmp_path) as cluster:
        pid = start(cluster, tmp_path, "trap '' TERM")
    assert processes.find(pid) is None
