"""submitit's tasks on several nodes, under Slurm's own preemption. Names are cached."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.harness import until
from tests.site import plan
from tests.site.test_workers import SLURM

if not (find_spec("submitit") or os.environ.get("CI")):
    pytest.skip("this test needs submitit", allow_module_level=True)

SUBMIT = """
import pickle, submitit, functions
executor = submitit.AutoExecutor("logs", "jobd")
executor.update_parameters(timeout_min=60, nodes={nodes}, tasks_per_node={tasks})
pickle.dump(executor.submit(functions.Stages({stages})), open("job.pkl", "wb"))
"""
SHOW = """
import pickle
for told in pickle.load(open("job.pkl", "rb")).results():
    node = told["node"]
    print(node, told["local_rank"], told["hostnames"][node] == told["SLURMD_NODENAME"])
"""


def submit(site, daemon, **shape):
    functions = Path(__file__).parents[1] / "workflows/functions.py"
    site.login.run("tee", "functions.py", input=functions.read_text(), user="ann")
    site.login.run(plan.PYTHON, "-c", SUBMIT.format(**shape), user="ann", env=daemon.env)


@pytest.mark.soak
@pytest.mark.parametrize(("nodes", "tasks"), [(1, 1), (2, 2)])
def test_checkpoints_on_notice_and_on_eviction(make_site, nodes, tasks):
    site = make_site(slurm=SLURM | {"KillWait": 30})
    daemon = site.daemon().start()
    submit(site, daemon, nodes=nodes, tasks=tasks, stages=2)

    def reach(stage):
        log = site.path("/home/ann/logs/1_0_log.out")
        until(lambda: log.exists() and stage in log.read_text(), 120, lambda: daemon.history(1))
        return daemon.reach(1, state="running")["host"]

    reach("stage 0")
    daemon.act(1, "vacate")
    host = reach("stage 1")
    site.slurm("sbatch", "-purgent", f"-w{host}", f"-c{plan.CPUS}", "-o/dev/null", "--wrap=true")
    assert daemon.ended(1)["state"] == "succeeded", daemon.history(1)
    shown = site.login.run(plan.PYTHON, "-c", SHOW, user="ann", env=daemon.env)
    assert shown.stdout.splitlines() == [
        f"{node} {rank} True" for node in range(nodes) for rank in range(tasks)
    ]


@pytest.mark.soak
def test_another_nodes_result_counts_while_its_name_is_cached_as_missing(make_site):
    site = make_site(cache=3600)
    daemon = site.daemon().start()
    submit(site, daemon, nodes=2, tasks=1, stages=0)
    assert daemon.ended(1)["state"] == "succeeded", daemon.history(1)
