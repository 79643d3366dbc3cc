"""From what a job asks for to LoadLeveler's keywords."""

import math
import re

from jobd.drivers.directives import avoided, identifier, mebibytes
from jobd.drivers.loadleveler.keywords import (
    COPY_ALL,
    LIMITS,
    Keywords,
    is_copied,
    parse,
    permitted,
)
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.wire.terms import Resources


def stated(resources: Resources, site: LoadLevelerSettings) -> Keywords:
    """Each source overrides those before it: the site, the script, and `native`."""
    script = [line for line in resources.directives if line != COPY_ALL]
    keywords = permitted(parse([*site.directives, *script, *resources.native]))
    return keywords | parse([COPY_ALL] if COPY_ALL in resources.directives else [])


def for_llsubmit(resources: Resources, priority: int, site: LoadLevelerSettings) -> Keywords:
    """The spec overrides what is `stated`."""
    keywords = {} if resources.scripted else {"notification": "never"}
    if priority:
        keywords["user_priority"] = str(user_priority(priority))
    keywords |= {
        name: value
        for name, value in stated(resources, site).items()
        # The step's name holds the token, and llsubmit would copy the daemon's limits.
        if name != "step_name" and not (name in LIMITS and is_copied(value))
    }
    if resources.queue:
        keywords["class"] = identifier("queue", resources.queue)
    if resources.account:
        keywords["account_no"] = identifier("account", resources.account)
    if resources.time_limit:
        keywords["wall_clock_limit"] = str(hard_limit(resources.time_limit, site))
    if nodes := avoided(resources):
        wishes = [f"({keywords['preferences']})"] if "preferences" in keywords else []
        keywords["preferences"] = " && ".join([*wishes, *(f'(Machine != "{n}")' for n in nodes)])
    return _consuming(_spread(keywords, resources), _consumables(resources, site), resources)


def _spread(keywords: Keywords, resources: Resources) -> Keywords:
    """With the spec's nodes and tasks."""
    keywords = dict(keywords)
    if keywords.get("job_type", "serial").lower() == "serial":
        if (resources.tasks or resources.nodes or 1) == 1:
            return keywords
        keywords["job_type"] = "parallel"
    if resources.nodes:
        keywords["node"] = str(resources.nodes)
    if resources.tasks:
        rivals = ("tasks_per_node", "task_geometry", *["blocking"] * ("node" in keywords))
        keywords = {name: value for name, value in keywords.items() if name not in rivals}
        keywords["total_tasks"] = str(resources.tasks)
        if "node" not in keywords:
            keywords.setdefault("blocking", "unlimited")  # total_tasks needs one or the other.
    return keywords


def user_priority(priority: int) -> int:
    return max(0, min(50 + priority, 100))


def hard_limit(seconds: float, site: LoadLevelerSettings) -> int:
    return math.ceil(seconds + site.limit_margin)


def _consumables(resources: Resources, site: LoadLevelerSettings) -> dict[str, str]:
    wanted = {}
    if resources.gpu_type:
        if resources.gpu_type not in site.gpu_types:
            raise ValueError(f"the backend's gpu_types has no {resources.gpu_type!r}")
        wanted[site.gpu_types[resources.gpu_type]] = str(resources.gpus)
    elif resources.gpus:
        if site.gpu_resource is None:
            raise ValueError("it cannot ask for GPUs, since the backend has no gpu_resource")
        wanted[site.gpu_resource] = str(resources.gpus)
    if not site.consumables:
        if resources.memory or (resources.cpus or 1) > 1:
            raise ValueError("it cannot ask for CPUs or memory, since the site has no consumables")
        return wanted
    if resources.cpus:
        wanted["ConsumableCpus"] = str(resources.cpus)
    if resources.memory:
        wanted["ConsumableMemory"] = f"{mebibytes(resources.memory)} mb"
    return wanted


def _consuming(keywords: Keywords, wanted: dict[str, str], asked: Resources) -> Keywords:
    """`resources` is for each task. jobd's amounts are for each node, but for CPUs with `tasks`."""
    if not wanted:
        return keywords
    several_tasks = keywords.keys() & {"tasks_per_node", "total_tasks", "task_geometry"}
    beaten = {name.lower() for name in wanted}
    keywords = dict(keywords)
    for keyword in ("resources", "node_resources"):
        earlier = re.findall(r"(\w+)\s*\(([^)]*)\)", keywords.pop(keyword, ""))
        amounts = {name: amount for name, amount in earlier if name.lower() not in beaten}
        for name, amount in wanted.items():
            per_task = not several_tasks or (asked.tasks and name == "ConsumableCpus")
            if keyword == ("resources" if per_task else "node_resources"):
                amounts[name] = amount
        if amounts:
            keywords[keyword] = " ".join(f"{name}({amount})" for name, amount in amounts.items())
    return keywords
