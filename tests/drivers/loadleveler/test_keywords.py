"""Keywords, from the spec, `--native` and a script."""

import os

import pytest

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.loadleveler.request import for_llsubmit
from jobd.drivers.loadleveler.scripts import read_script
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.wire.terms import Resources


def keywords(priority=0, site=None, **resources):
    settings = LoadLevelerSettings(driver="loadleveler", **site or {})
    found = for_llsubmit(Resources(**resources), priority, settings)
    assert found.pop("notification") == "never"
    return found


def test_the_spec():
    assert keywords() == keywords(nodes=1) == {}
    assert keywords(
        99, {"gpu_resource": "GPU"},
        cpus=4, memory=1, gpus=2, nodes=3, time_limit=0.5, queue="q", account="p",
    ) == {
        "user_priority": "100", "class": "q", "account_no": "p", "wall_clock_limit": "61",
        "job_type": "parallel", "node": "3",
        "resources": "GPU(2) ConsumableCpus(4) ConsumableMemory(1 mb)",
    }  # fmt: skip


def test_the_specs_amounts_are_for_each_node():
    script = ("tasks_per_node = 8", "resources = consumablememory(1 gb) Licence(1)", "class = a")
    assert keywords(directives=script, native=("CLASS=b",), memory=2 << 20) == {
        "tasks_per_node": "8",
        "class": "b",
        "resources": "Licence(1)",
        "node_resources": "ConsumableMemory(2 mb)",
    }


def test_tasks_have_the_cpus_and_nodes_the_rest():
    site = {"gpu_types": {"a100": "A100"}}
    assert keywords(site=site, tasks=8, cpus=2, gpus=1, gpu_type="a100") == {
        "job_type": "parallel", "total_tasks": "8", "blocking": "unlimited",
        "resources": "ConsumableCpus(2)", "node_resources": "A100(1)",
    }  # fmt: skip
    script = ("job_type = MPICH", "tasks_per_node = 4", "node = 3")
    assert keywords(directives=script, tasks=6) == {
        "job_type": "MPICH", "node": "3", "total_tasks": "6",
    }  # fmt: skip
    assert keywords(tasks=1) == {}
    with pytest.raises(ValueError, match="gpu_types has no 'h100'"):
        keywords(site=site, gpus=1, gpu_type="h100")


def test_what_the_site_has_not_set_up_is_refused():
    with pytest.raises(ValueError, match="no gpu_resource"):
        keywords(gpus=1)
    with pytest.raises(ValueError, match="no consumables"):
        keywords(site={"consumables": False}, cpus=2)
    assert keywords(site={"consumables": False}, cpus=1) == {}


@pytest.mark.parametrize(
    "native",
    ["queue", "Restart = yes", "job_name=x", "class", "class = a\\", "class = a\n# @ queue"],
)
def test_keywords_that_are_refused(native):
    with pytest.raises(ValueError, match=r"cannot be used|not of the form|holds"):
        keywords(native=(native,))


def test_a_scripts_wishes():
    script = """#!/bin/ksh
# @author someone
echo "keywords count below a command too"
#  @ JOB_NAME = run$(jobid)
# @ shell = /bin/bash
# @ input = $(base_executable).in
# @ error = $(host).$(Cluster).err
# @ requirements = (Arch == "x") && \\
#                  (Memory > 1)
# @ environment = $HOME; $ABSENT; A = "b; c"; !DISPLAY
# @ queue
# @ class = of_no_step
"""
    host = os.uname().nodename.partition(".")[0]
    origin = Origin(env={"HOME": "/home/ann", "OTHER": "1"}, script_name="job.cmd")
    assert read_script(script, origin) == ScriptWishes(
        directives=('requirements = (Arch == "x") &&  (Memory > 1)',),
        name="run",
        stderr=f"{host}.{{env:JOBD_LOADL_JOB}}.err",
        stdin="job.cmd.in",
        inherits=False,
        env={"HOME": "/home/ann", "A": "b; c"},
        notes={"left_out": "DISPLAY", "job_name": "run$(jobid)"},
    )
    assert read_script("# @param x = 1\n# @ see = also\n") is None


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("queue", "2 steps"),
        ("environment = PATH", "and not COPY_ALL"),
        ("cluster_list = far", "could not follow"),
        ("initialdir = $(jobid)", "cannot fill in"),
    ],
)
def test_a_script_that_cannot_be_supervised_is_refused(line, why):
    with pytest.raises(ValueError, match=why):
        read_script(f"# @ {line}\n# @ queue\n")
