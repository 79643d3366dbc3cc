"""An administrator's word that a node is dead, on real Slurm."""

import os
import signal
from pathlib import Path

from tests.harness import until
from tests.plugins.support import miniq, variant
from tests.promises.rig import Gated


def test_a_cancel_on_a_silent_node_is_confirmed_once_it_is_declared_dead(slurm, make_daemon):
    daemon = make_daemon(backends={"cluster": slurm.backend}).start()
    job = Gated(daemon)
    workdir = Path(daemon.reach(job.id, state="running")["workdir"])
    [command] = until(lambda: job.runs)
    slurm.freeze("slurmd")
    for pid in reversed(up_to_slurm(command)):  # As in a power cut, nothing gets a last word.
        os.kill(pid, signal.SIGKILL)
    daemon.act(job.id, "cancel")
    daemon.reach(job.id, state="cancelling", native_state="COMPLETING")

    def misspell():  # It is refused only if Slurm lists its nodes in time.
        done = daemon.jobd("node", "dead", "localhots", status=None)
        return done.returncode == 1 and done.stderr

    assert "no node 'localhots'" in until(misspell)
    assert f"job {job.id}: would be" in daemon.jobd("node", "dead", "--dry-run", "localhost").stdout
    assert (daemon.show(job.id)["state"], workdir.exists()) == ("cancelling", True)

    assert f"job {job.id}: " in daemon.jobd("node", "dead", "localhost", "--reason", "off").stdout
    assert slurm.run("sinfo", "-h", "-o", "%T %E").split()[-1] == "off"
    daemon.reach(job.id, state="cancelled", workdir_state="removed")


def up_to_slurm(pid):
    """The process and its ancestors, as far as the slurmstepd of this test's own cluster."""
    name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    parent = int(rest.split()[1])
    assert parent > 1 or name.endswith("(slurmstepd")
    return [pid] if name.endswith("(slurmstepd") else [pid, *up_to_slurm(parent)]


TWO_ALIKE = """
async def nodes(self):
    return [plugin.Node(name=f"n1.{side}", state="up", native_state="up") for side in "ab"]
"""


def test_a_name_that_could_mean_two_nodes_vouches_for_neither(make_daemon, tmp_path):
    variant(tmp_path, "alike", TWO_ALIKE)
    backends = {"hpc": miniq(tmp_path, driver="alike")}
    daemon = make_daemon(backends=backends, plugin_dirs=[tmp_path]).start()
    until(lambda: daemon.api("GET", "/v1/backends/hpc/nodes"))
    assert "could mean n1.a or n1.b" in daemon.jobd("node", "dead", "n1", status=2).stderr
    daemon.jobd("node", "dead", "n1.a")
