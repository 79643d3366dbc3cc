"""What a batch system itself says of a job. After the first, it is asked about many at once."""

from jobd.control.service import Service
from jobd.supervisor.following.trail import Trail
from jobd.wire.states import State
from jobd.wire.views import NativeView, Usage

_NEIGHBOURS = 100  # A client that asks about a second job is likely to go on through these.


async def view(service: Service, trail: Trail) -> NativeView:
    job, driver = trail.job, service.drivers[trail.job.backend]
    trails = service.backend(job.backend).tracker.trails

    async def ask() -> dict[object, NativeView]:
        first = job.id - job.id % _NEIGHBOURS
        ids = range(first, first + _NEIGHBOURS) if service.recent.knows_a_job(job.backend) else ()
        near = filter(None, map(trails.get, ids))
        alike = [t for t in near if t.job.uid == job.uid and t is not trail and not t.sending]
        keys = {each.job.id: _key(each) for each in (trail, *alike)}
        attempts = [each.tracked() for each in (trail, *alike)]
        fields = await driver.details_of(attempts)
        started = [each for each in attempts if each.claim and each.job in fields]
        usage = await driver.usage(started) if started else {}
        return {keys[n]: NativeView(dict(fields[n]), usage.get(n, Usage())) for n in fields}

    return await service.recent.get_among(driver, _key(trail), ask)


def _key(trail: Trail) -> tuple[int, str, State]:
    return trail.job.id, trail.attempt.submission.token, trail.job.state
