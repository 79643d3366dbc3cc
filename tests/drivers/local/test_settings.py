import os

import pytest

from jobd.config import ConfigError
from jobd.drivers.contract import DriverError, Refused
from jobd.wire.terms import Resources


def test_the_defaults_describe_this_machine(rig):
    settings = rig.make_driver().Settings(driver="local")
    assert settings.cpus == len(os.sched_getaffinity(0))
    assert settings.memory > 2**20
    assert (settings.devices, settings.settle) == ((), 0)


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        (Resources(cpus=3), "3 CPUs, and this backend has 2"),
        (Resources(memory=2**31), "2G of memory, and this backend has 1G"),
        (Resources(memory=2**30 + 1), "1073741825 bytes"),
        (Resources(gpus=1), "1 GPU, and this backend has none"),
        (Resources(nodes=2), "2 nodes"),
        (Resources(queue="long"), "'long'"),
        (Resources(native=("--exclusive",)), "--exclusive"),
        (Resources(directives=("--qos=a",)), "--qos=a"),
    ],
)
def test_what_can_never_run_is_refused(rig, wanted, words):
    assert words in rig.make_driver(memory="1G").admit(wanted)


def test_the_whole_machine_is_admitted(rig):
    driver = rig.make_driver(memory="1G", gpus=1)
    assert driver.admit(Resources(cpus=2, memory=2**30, gpus=1, nodes=1, account="lab")) is None
    assert driver.capabilities.slots == 2


@pytest.mark.parametrize(
    "table",
    [{"cpus": 0}, {"memory": 4}, {"gpus": [0, "0"]}, {"gpus": ["0,1"]}, {"cgroup": "jobd"}],
)
def test_a_bad_setting_is_named(rig, table):
    with pytest.raises(ConfigError, match=next(iter(table))):
        rig.make_driver(**table)


@pytest.mark.anyio
async def test_a_job_admitted_under_larger_settings_is_refused(rig):
    rig.make_driver(cpus=1)
    assert await rig.send(rig.prepare("true", cpus=2)) == [
        Refused("it asks for 2 CPUs, and this backend has 1")
    ]


@pytest.mark.anyio
async def test_a_check_makes_nothing_and_names_a_bad_cgroup(rig, tmp_path):
    assert "cpus = 2" in await rig.make_driver().check()
    with pytest.raises(DriverError, match="not a cgroup2 directory"):
        await rig.make_driver(cgroup=str(tmp_path)).check()
    assert not rig.state_dir.exists()
