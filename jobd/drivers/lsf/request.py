"""From what a job asks for to bsub's options, and bmod's."""

import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from jobd.drivers.directives import avoided, identifier
from jobd.drivers.lsf.options import Option, parse, permitted
from jobd.drivers.lsf.settings import LsfSettings
from jobd.wire.terms import Resources

_UNITS = {"KB": 2**10, "MB": 2**20, "GB": 2**30}


def stated(resources: Resources, site: LsfSettings) -> list[Option]:
    """Each source overrides those before it: the site, the script, and `native`."""
    options: list[Option] = []
    for lines in (site.directives, resources.directives, resources.native):
        options = _overridden(options, permitted(parse(lines)))
    return options


def for_bsub(resources: Resources, priority: int, site: LsfSettings) -> list[Option]:
    """The spec overrides what is `stated`."""
    options = [user_priority(priority, site)] if priority and site.max_priority else []
    # With -ul, bsub would pass on the daemon's limits. The frame sets the submitter's.
    options = _overridden(options, [each for each in stated(resources, site) if each.name != "ul"])
    if (nodes := avoided(resources)) and not any(option.name == "m" for option in options):
        options.append(Option("m", " ".join([*nodes, "others+1"])))  # They are the last choice.
    slots = next((option.value for option in options if option.name == "n"), None)
    requirements = " ".join(option.value or "" for option in options if option.name == "R")
    return _overridden(options, _from_spec(resources, _shape(slots, requirements), site))


def for_bmod(change: Resources, slots: str, requirements: str, site: LsfSettings) -> list[Option]:
    """bmod's -R replaces the whole of a job's `requirements`, so the rest of them go with it."""
    shape = _shape(slots, requirements)
    if not (change.cpus or change.nodes):
        change = replace(change, tasks=None)
    elif not change.tasks:
        change = replace(change, cpus=change.cpus or shape.cpus, nodes=change.nodes or shape.nodes)
    options = _from_spec(change, shape, site)
    if not any(option.name == "R" for option in options):
        return options
    merged = _overridden([Option("R", requirements)], options)
    whole = " ".join(option.value or "" for option in merged if option.name == "R")
    return [*(option for option in merged if option.name != "R"), Option("R", whole)]


def user_priority(priority: int, site: LsfSettings) -> Option:
    """LSF's usual priority is half of the highest."""
    return Option("sp", str(max(1, min(site.max_priority // 2 + priority, site.max_priority))))


def _shape(slots: str | None, requirements: str) -> Resources:
    """The CPUs on each node, and the nodes, that LSF's own terms come to."""
    total = int(slots) if slots and slots.isdecimal() else 1
    if tile := re.search(r"ptile\s*=\s*([1-9][0-9]*)", requirements):
        return Resources(cpus=int(tile[1]), nodes=math.ceil(total / int(tile[1])))
    return Resources(cpus=total)


def _from_spec(resources: Resources, shape: Resources, site: LsfSettings) -> list[Option]:
    """`shape` is what holds where `resources` gives no tasks, CPUs or nodes."""
    options = []
    if resources.queue:
        options.append(Option("q", identifier("queue", resources.queue)))
    if resources.account:
        options.append(Option("P", identifier("account", resources.account)))
    if resources.tasks:
        # A slot is a task, so that mpirun and blaunch start just so many.
        shape = Resources(cpus=math.ceil(resources.tasks / (resources.nodes or 1)))
        options.append(Option("n", str(resources.tasks)))
        if resources.nodes:
            span = "hosts=1" if resources.nodes == 1 else f"ptile={shape.cpus}"
            options.append(Option("R", f"span[{span}]"))
        if (resources.cpus or 1) > 1:
            options.append(Option("R", f"affinity[core({resources.cpus})]"))
    elif resources.cpus or resources.nodes:
        shape = resources
        cpus, nodes = resources.cpus or 1, resources.nodes or 1
        span = "hosts=1" if nodes == 1 else f"ptile={cpus}"
        options += [Option("n", str(cpus * nodes)), Option("R", f"span[{span}]")]
    if resources.memory:
        shares = (shape.cpus or 1) if site.memory_per_slot else 1
        options.append(Option("M", _memory(resources.memory, site)))
        options.append(Option("R", f"rusage[mem={_memory(resources.memory / shares, site)}]"))
    if resources.gpus:
        model = resources.gpu_type and f":gmodel={identifier('GPU type', resources.gpu_type)}"
        options.append(Option("gpu", f"num={resources.gpus}{model or ''}"))
    if resources.time_limit:
        options.append(Option("W", str(math.ceil(resources.time_limit / 60))))
    return options


def _memory(size: float, site: LsfSettings) -> str:
    amount = math.ceil(size / _UNITS[site.memory_unit or "MB"])
    return str(amount) if site.memory_unit else f"{amount}MB"


def _overridden(earlier: list[Option], later: list[Option]) -> list[Option]:
    """Several -R options add up, but may hold only one span, affinity and amount of memory."""
    beaten = {option.name for option in later} - {"R"}
    requirements = " ".join(option.value or "" for option in later if option.name == "R")
    kept = [option for option in earlier if option.name not in beaten]
    return [*_without_rivals(kept, requirements), *later]


def _without_rivals(options: list[Option], later: str) -> Iterator[Option]:
    def without_memory(section: re.Match[str]) -> str:
        rest = [part for part in re.split("[:,]", section[1]) if not re.match(r"\s*mem\s*=", part)]
        return f"rusage[{':'.join(rest)}]" if rest else ""

    for option in options:
        if option.name != "R" or option.value is None:
            yield option
            continue
        value = option.value
        for section in ("span", "affinity"):
            if f"{section}[" in later:
                value = re.sub(rf"{section}\[[^]]*\]", "", value)
        if re.search(r"rusage\[[^]]*\bmem\s*=", later):
            value = re.sub(r"rusage\[([^]]*)\]", without_memory, value)
        if value.strip():
            yield Option("R", value.strip())
