"""With the `cgroup` setting."""

import os
import signal
from pathlib import Path

import pytest

from jobd.jobdirs.records import Stopped
from tests.drivers.local.rig import GATE, STUBBORN_CHILD, alive, until
from tests.host.scratch_cgroup import cgroup  # noqa: F401

pytestmark = pytest.mark.anyio


def groups_in(group):
    return [path.name for path in Path(group.path).glob("**/")][1:]


async def test_an_attempt_has_a_cgroup_for_as_long_as_it_lasts(rig, cgroup):  # noqa: F811
    async with rig.daemon(cgroup=cgroup.path):
        job = await rig.submit(f"trap '' TERM; grep ^0:: /proc/self/cgroup; {GATE}", memory=2**28)
        await job.pid()
        assert job.out.read_text().endswith(f"/{job.id}-{job.token}\n")
        await job.cancel()
        assert (await job.exit()).stopped is Stopped.CANCEL
        assert f"{job.id}-{job.token}" not in groups_in(cgroup)
    async with rig.daemon(cgroup=cgroup.path):
        await until(lambda: not groups_in(cgroup))


async def test_no_disguise_hides_a_killed_runners_leftovers(rig, cgroup):  # noqa: F811
    disguise = 'for fd in {3..20}; do eval "exec $fd>&-"; done; exec env -i /bin/sh -c "$CHILD"'
    env = {"CHILD": STUBBORN_CHILD, "DISGUISE": disguise}
    async with rig.daemon(cgroup=cgroup.path):
        job = await rig.submit(f'(setsid bash -c "$DISGUISE" &); {GATE}', launch={"env": env})
        child = await job.pid("child")
        os.kill(await job.runner(), signal.SIGKILL)
        await job.gone()
        assert not alive(child)
        assert not groups_in(cgroup)
