"""A script's directives, for a job that no batch system will see.

The parent's driver reads them as its submit command would. What it leaves to the batch system is
either put into jobd's own terms here, or ignored with a notice, or the reason for a refusal.
"""

import os

from msgspec.structs import replace

from jobd.drivers.base import Driver
from jobd.drivers.contract import Origin, ScriptWishes, Vetting
from jobd.drivers.workers import post
from jobd.drivers.workers.settings import WorkersSettings
from jobd.drivers.workers.systems.base import System, Unfit
from jobd.wire.placeholders import words_in
from jobd.wire.terms import Resources


async def vet(
    system: System, settings: WorkersSettings, origin: Origin, resources: Resources, script: str
) -> Vetting:
    """Raises ValueError to refuse the script on every backend."""
    parent, size = system.parent, settings.worker
    plain = Resources(queue=size.queue, container=resources.container)
    if (wishes := (await parent.vet_from(origin, plain, script)).wishes) is None:
        return Vetting(settings.refusal(resources))
    prefix = parent.capabilities.directive_prefix or "the directive"
    workers_have = (*getattr(parent.settings, "directives", ()), *size.native)
    try:
        asked, ignored = system.demands(
            replace(resources, directives=wishes.directives), workers_have
        )
    except Unfit as directive:
        return Vetting(f"a job in a worker cannot have {prefix} {directive}", wishes)
    # Nearly every script names a queue, and runs as well in another.
    asked = replace(wishes, queue=None).added_to(asked)
    notices = [f"{prefix} {each} is ignored in a worker" for each in ignored]
    if wishes.queue not in (None, size.queue):
        notices.append(f"the script's queue {wishes.queue} is ignored: it runs where a worker does")
    wishes = replace(
        await _with_whole_paths(system, origin, wishes),
        notices=(*wishes.notices, *notices),
        inherited=inherited_at(parent, origin, wishes),
    )
    return Vetting(settings.refusal(asked), wishes, resources=asked)


def inherited_at(driver: Driver, origin: Origin, wishes: ScriptWishes) -> dict[str, str]:
    """A batch system would give a job that inherits nothing the variables of a login."""
    login = {} if wishes.inherits else driver.context.accounts.login_environment(origin.uid)
    return login | wishes.inherited


async def _with_whole_paths(system: System, origin: Origin, wishes: ScriptWishes) -> ScriptWishes:
    """A script may name only the folder for its output, where a runner needs a file."""
    is_array = origin.is_array or wishes.array is not None

    async def whole(stream: str, path: str | None) -> str | None:
        name = system.name_in_a_folder(stream, is_array)
        if not (path and name):
            return path
        there = os.path.join(origin.cwd or "", wishes.cwd or "", path)
        is_folder = path.endswith("/")
        if not is_folder and os.path.isabs(there) and not words_in(path):
            failure, context = f"cannot look at {there}", system.parent.context
            is_folder = await context.work(origin.uid, failure, post.is_folder, there)
        return os.path.join(path, name) if is_folder else path

    return replace(
        wishes, stdout=await whole("o", wishes.stdout), stderr=await whole("e", wishes.stderr)
    )
