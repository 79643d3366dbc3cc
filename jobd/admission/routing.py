"""Choosing a job's backend, by asking each driver in turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from jobd.admission.scripts import Script, line_at_fault
from jobd.drivers import as_if_slurm
from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError, Origin, ScriptWishes, Vetting
from jobd.host.users import group_name
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.terms import Resources

_DRAINED = "it is drained, and takes no new jobs"
_NO_WISHES = ScriptWishes()
# A driver has to declare these, or it would drop them without a word.
_OPTIONAL = {
    "tasks": "it cannot ask for a number of tasks",
    "gpu_type": "it cannot ask for a type of GPU",
    "container": "it cannot run a container",
}

# What a job would ask of a driver, and from where. It raises DriverError to pass that one over.
Asking = Callable[[Driver], Awaitable[tuple[Resources, Origin]]]


class Route(NamedTuple):
    backend: str
    resources: Resources
    wishes: ScriptWishes
    notices: Sequence[str]
    singleton: bool


class Router:
    def __init__(
        self,
        drivers: Mapping[str, Driver],
        default: str | None,
        closed: Mapping[str, Sequence[str]],
    ) -> None:
        """`closed` has each backend's queues that take no new jobs."""
        self._drivers = drivers
        self._default = default
        self._closed = closed

    async def route(self, named: str | None, script: Script | None, asking: Asking) -> Route:
        """The first backend that can run the job. If none can, the error has each one's reason."""
        dialect = script.dialect if script else None
        reasons, fallbacks, unpacked = [], [], list[str]()
        for name in self._candidates(named, bool(dialect)):
            driver, closed = self._drivers[name], self._closed.get(name, ())
            try:
                resources, origin = await asking(driver)
            except DriverError as error:
                reasons.append(f"{name}: {error}")
                continue
            if "*" in closed or resources.queue in closed:
                reasons.append(f"{name}: {_DRAINED}")
                continue
            vetting = await _vet(driver, resources, script, origin)
            wishes = vetting.wishes
            if dialect and named is None and (wishes is None or wishes.translated):
                how = "as that system would" if wishes else "without them"
                reasons.append(f"{name}: it does not read {dialect} lines; choose it by name"
                               f" (--backend) to run the script {how}")  # fmt: skip
                continue
            booked = vetting.resources or vetting.booking.added_to(resources)
            if booked.queue in closed:  # Only its driver could tell which queue the script names.
                reasons.append(f"{name}: {_DRAINED}")
                continue
            objection = _undeclared(driver, booked) or vetting.objection
            if objection is None:
                booked = replace(booked, scripted=_is_scripted(driver, origin, vetting))
                route = _route(name, driver, booked, vetting, dialect)
                notices = [f"it goes to {name}, and not to {each}" for each in unpacked[:1]]
                route = route._replace(notices=[*notices, *route.notices])
                if not vetting.provisional:
                    return route
                fallbacks.append(route)
            reasons.append(f"{name}: {objection}")
            # Or thousands of jobs could reach the batch system unpacked, without a word.
            unpacked += reasons[-1:] if driver.capabilities.worker else []
        if fallbacks:
            return fallbacks[0]
        verdict = "the backend that you chose cannot" if named else "no backend can"
        raise JobdError(Code.REFUSED, f"{verdict} run this job. {'; '.join(reasons)}")

    def _candidates(self, named: str | None, has_directives: bool) -> list[str]:
        if named is not None and named not in self._drivers:
            hint = suggestion(named, self._drivers) or f"; there is {', '.join(self._drivers)}"
            raise ValueError(f"backend: there is no backend {named!r}{hint}")
        chosen = named or self._default
        names = [chosen] if chosen else []
        workers = self._drivers[chosen].capabilities.worker if chosen else None
        # What is too large for a worker goes on, and first to the batch system that they run on.
        overflows = workers and "*" not in self._closed.get(chosen or "", ())
        if named is None and (has_directives or overflows or not chosen):
            names += [*([workers.on] if workers else []), *self._drivers]
        return list(dict.fromkeys(names))


async def _vet(
    driver: Driver, resources: Resources, script: Script | None, origin: Origin
) -> Vetting:
    try:
        if as_if_slurm.applies(driver, origin):
            return await as_if_slurm.vet(driver, origin, resources, script.text if script else "")
        if origin.sbatch is not None:
            return await driver.vet_from(origin, resources, "")
        if script is None:
            return await driver.vet(resources, None)
        vet = partial(driver.vet_from, origin) if script.dialect else driver.vet
        try:
            return await vet(resources, script.text)
        except ValueError as error:
            place = await line_at_fault(partial(vet, Resources()), script, str(error))
            raise ValueError(f"script: {place}{error}") from None
    except DriverError as error:
        return Vetting(str(error))


def _is_scripted(driver: Driver, origin: Origin, vetting: Vetting) -> bool:
    return vetting.wishes is not None and not as_if_slurm.applies(driver, origin)


def _undeclared(driver: Driver, resources: Resources) -> str | None:
    missing = _OPTIONAL.keys() - driver.capabilities.resources
    return next((_OPTIONAL[name] for name in sorted(missing) if getattr(resources, name)), None)


def _route(
    name: str, driver: Driver, booked: Resources, vetting: Vetting, dialect: str | None
) -> Route:
    wishes = vetting.wishes or _NO_WISHES
    notices = list(wishes.notices)
    if dialect and vetting.wishes is None:
        notices.append(f"backend {name} ignores the script's {dialect} lines")
    if booked.group is not None and "group" not in driver.capabilities.resources:
        group = group_name(booked.group)
        notices.append(f"backend {name} runs jobs in their owner's usual group, and not in {group}")
        booked = replace(booked, group=None)
    booked = replace(booked, directives=wishes.directives, alone=vetting.alone)
    return Route(name, booked, wishes, notices, vetting.singleton)
