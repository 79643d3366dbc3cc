"""Submitting the workers that the step asks for. They pass admission and hooks as any job does."""

import os

from msgspec.structs import replace

from jobd.control.service import Service
from jobd.control.submitting import new_admission, through_hooks
from jobd.drivers.workers import sizes
from jobd.host.users import primary_group, user_name
from jobd.state.job import Caller
from jobd.supervisor.common.messages import Hire
from jobd.wire.errors import Code, JobdError
from jobd.wire.terms import Resources


async def hire(service: Service, asked: Hire) -> str | None:
    """Returns why they were refused, if they were."""
    uid, group = asked.owner
    # The group was granted to the jobs that they are for.
    gid = primary_group(uid) if group is None else group
    owner = Caller(uid, gid, user_name(uid), admin=False, runs_as=uid)
    driver = service.drivers[asked.backend]
    spec = replace(driver.worker_spec(), group=group)
    is_the_daemons = uid == os.geteuid() and not driver.context.accounts.is_remote
    if is_the_daemons and "LD_LIBRARY_PATH" in os.environ:  # Some Pythons need it to start.
        spec.env = {"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]}
    admission = new_admission(service, owner)
    try:
        for changed in await through_hooks(service, owner, [spec] * asked.count, 0):
            await admission.admit(replace(changed, labels=changed.labels | spec.labels), spec)
            _require_a_use(admission.specs[-1].resources, asked)
        admission.specs[:] = [replace(each, serves=asked.backend) for each in admission.specs]
        await service.supervisor.ask(admission.request)
    except JobdError as refusal:
        return refusal.message
    return None


def _require_a_use(size: Resources, asked: Hire) -> None:
    excesses = [sizes.excess(each, size, sizes.margin_of(size.time_limit)) for each in asked.needs]
    if excesses and all(excesses):
        raise JobdError(Code.REFUSED, f"a hook makes them too small for the job: {excesses[0]}")
