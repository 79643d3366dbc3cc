"""An upgrade under a job on two nodes, of which the last release kept no list."""

import json
import shutil

from tests.harness import until
from tests.site.plan import PYTHON
from tests.upgrade.release import FORMAT, build_wheel, install

_PROGRAM = """
import sys
from jobd import Client
client = Client(start=False)
[attempt] = client.job(1).attempts()
[result] = client.declare_dead("cluster", [sys.argv[1]])
print(attempt.host, result.id, client.job(1).wait().state, client.status().healthy)
"""


def test_an_old_job_is_confirmed_on_all_of_its_nodes_for_an_old_client(site, tmp_path):
    install(build_wheel(tmp_path), tmp_path / "venv", PYTHON, "/usr/local/lib/dependencies")
    shutil.copytree(tmp_path / "venv", site.login.folder / "var/tmp/released", symlinks=True)
    python, daemon = "/var/tmp/released/bin/python", site.daemon("ann")
    todays, released = daemon.program, [python, "-P", "-m", "jobd"]
    daemon.program = released
    daemon.start().jobd("submit", "--scratch", "--nodes", 2, "--", "srun", "witness")
    witness = site.witness(1)
    first, second = witness.started(ranks=2)  # Slurm runs the script on the first.
    view = daemon.reach(1, native_id="1")  # From Slurm 23.02 on, it can learn no more than that.
    assert daemon.sql("PRAGMA user_version") == [(FORMAT,)]

    daemon.kill()
    site[second].cut("slurm")
    daemon.program = todays
    daemon.start()
    daemon.program = released

    daemon.jobd("cancel", "--no-wait", 1)
    daemon.reach(1, state="cancelling", reason="node-down")
    assert (1, second) in witness.alive
    assert second in daemon.jobd("show", 1).stdout
    [listed] = json.loads(daemon.jobd("list", "--json", "--host", second).stdout)
    assert listed["nodes"] == [first, second]
    nodes = json.loads(daemon.jobd("node", "list", "--json").stdout)
    assert {node["name"] for node in nodes if node["jobs"]} == {first, second}

    # The answer has a notice that Slurm was not told, which the old client has to overlook.
    site[second].crash()
    said = site.login.run(python, "-c", _PROGRAM, second, user="ann", env=daemon.env).stdout
    assert said.split() == [first, "1", "cancelled", "True"]
    until(lambda: not site.path(view["workdir"]).exists())
    assert witness.unharmed, witness
