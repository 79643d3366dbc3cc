"""The routes about backends, and the nodes and queues of their batch systems."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from jobd.control import workers
from jobd.control.calls import Call
from jobd.control.health import backend_status
from jobd.control.service import Service
from jobd.drivers.contract import DriverError, Management, Task
from jobd.supervisor.common import requests
from jobd.supervisor.common.requests import Manage, Order
from jobd.supervisor.wishes import resizing
from jobd.wire import management
from jobd.wire.errors import Code, JobdError
from jobd.wire.hosts import Hosts
from jobd.wire.spec import Selector
from jobd.wire.states import ON_A_NODE
from jobd.wire.views import BackendStatus, Node, Queue, Restraints, Result, Results

LISTING_PATIENCE = 2.0


async def get_backends(service: Service, call: Call) -> list[BackendStatus]:
    return [backend_status(service, name, call.caller) for name in service.supervisor.core.backends]


def restraints_of(service: Service, name: str) -> Restraints:
    return service.backend(name).dispatcher.restraints


async def order(kind: type[Order], service: Service, call: Call) -> Results:
    """Drains, flushes, suspends or resumes a whole backend."""
    asked, name = call.body(kind), service.backend(call.name).info.name
    resizing.check(asked)
    request = Manage(requests.BackendOrder(name, call.caller, asked), writes=call.audit)
    results = (await service.supervisor.ask(request)).results
    service.recent.forget_jobs()
    return Results([results[job] for job in sorted(results)])


async def get_nodes(service: Service, call: Call) -> list[Node]:
    trails, driver = service.backend(call.name).tracker.trails, service.drivers[call.name]
    started = service.filter(Selector(backend=call.name, state=ON_A_NODE), call.caller)
    if driver.capabilities.worker:
        return workers.as_nodes(service, call.name, call.caller, await service.states(started))
    nodes = await service.recent.get(driver, "nodes", driver.nodes)
    jobs, names = defaultdict[str, list[int]](list), Hosts((each.name, each.name) for each in nodes)
    for job in await service.states(started):
        for node in trails[job].attempt.nodes if job in trails else ():
            for name in names.find(node):
                jobs[name].append(job)
    hosted = defaultdict[str, list[int]](list)
    for node, worker in workers.on_nodes(service, call.name, call.caller):
        for name in names.find(node):
            hosted[name].append(worker)
    return [replace(n, jobs=tuple(jobs[n.name]), workers=tuple(hosted[n.name])) for n in nodes]


async def get_queues(service: Service, call: Call) -> Sequence[Queue]:
    driver = service.drivers[service.backend(call.name).info.name]
    return await service.recent.get(driver, "queues", driver.queues)


async def pass_on(task: Task, service: Service, call: Call) -> Results:
    asked = call.body(management.Names)
    return await _manage(service, call, Management(task, asked.names, reason=asked.reason))


async def native(service: Service, call: Call) -> Results:
    asked = call.body(management.Native)
    if bool(asked.hosts) == asked.all_hosts:
        raise JobdError(Code.INVALID, "name the hosts, or ask for all of them; not both or neither")
    request = Management(
        Task.NATIVE,
        asked.hosts,
        operation=asked.operation,
        queues=asked.queues,
        all_hosts=asked.all_hosts,
    )
    return await _manage(service, call, request)


async def _manage(service: Service, call: Call, request: Management) -> Results:
    """The batch system's own state is in no commit, so the audit entry is stored first."""
    name = service.backend(call.name).info.name
    await service.supervisor.ask(Manage(writes=call.audit))
    await _tell(service, name, request)
    return Results([])


async def _tell(service: Service, backend: str, request: Management) -> None:
    async with service.recent.changing(backend):
        await service.drivers[backend].manage(request)


async def declare_dead(service: Service, call: Call) -> Results:
    """The word is stored first, so that it counts even if the batch system does not answer."""
    asked, backend = call.body(management.DeadNodes), service.backend(call.name)
    if can := backend.info.capabilities.worker:  # Its jobs follow their workers.
        return await declare_dead(service, call._replace(name=can.on))
    if backend.info.traits.on_this_host:
        raise JobdError(Code.UNSUPPORTED, f"the node of {call.name} is this daemon's own host")
    listed = await _listed_nodes(service, call.name)
    on_them = backend.tracker.steering.on_nodes(asked.names)
    _refuse_ambiguous(asked.names, listed or [name for each in on_them.values() for name in each])
    results = [Result(trail.job.id, trail.job.state) for trail in on_them]
    if asked.dry_run:
        return Results(results)
    await service.supervisor.ask(
        Manage(requests.NodesDead(call.name, asked.names), writes=call.audit)
    )
    if Task.DEAD_NODE not in backend.info.capabilities.tasks:
        return Results(results)
    try:
        request = Management(Task.DEAD_NODE, asked.names, reason=asked.reason)
        await _tell(service, call.name, request)
    except DriverError as error:
        # Then nothing has happened at all, and the name may be misspelled.
        known = Hosts((name, name) for name in listed)
        if listed and not results and not all(map(known.find, asked.names)):
            raise
        driver = backend.info.settings.driver.capitalize()
        notice = f"{driver} was not told ({error}), so it keeps its jobs there until it finds out"
        return Results(results, [notice])
    return Results(results)


async def _listed_nodes(service: Service, backend: str) -> list[str]:
    """A batch system that does not answer must not keep its nodes from being declared dead."""
    driver = service.drivers[backend]
    with anyio.move_on_after(LISTING_PATIENCE), suppress(DriverError):
        return [node.name for node in await service.recent.get(driver, "nodes", driver.nodes)]
    return []


def _refuse_ambiguous(names: Sequence[str], known: Iterable[str]) -> None:
    hosts = Hosts((name, name) for name in set(known))
    for name in names:
        if len(alike := hosts.find(name)) > 1:
            message = f"{name} could mean {' or '.join(sorted(alike))}; give the whole name"
            raise JobdError(Code.INVALID, message)


async def favor_user(service: Service, call: Call) -> Results:
    """Among jobd's own waiting jobs, and in each batch system that has the means."""
    off = call.body(management.FavorUser).off
    task = Task.UNFAVOR_USER if off else Task.FAVOR_USER
    await service.supervisor.ask(Manage(requests.FavorUser(call.name, not off), writes=call.audit))
    for name, driver in list(service.drivers.items()):
        if task in driver.capabilities.tasks:
            await _tell(service, name, Management(task, [call.name]))
    return Results([])
