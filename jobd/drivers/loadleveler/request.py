"""From what a job asks for to LoadLeveler's keywords."""

import math
import re

from jobd.drivers.directives import avoided, identifier, mebibytes
from jobd.drivers.loadleveler.keywords import Keywords, parse, permitted
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.wire.terms import Resources


def for_llsubmit(resources: Resources, priority: int, site: LoadLevelerSettings) -> Keywords:
    """Each source overrides those before it: the site, the script, `native`, and the spec."""
    keywords = {"notification": "never"}
    if priority:
        keywords["user_priority"] = str(user_priority(priority))
    for lines in (site.directives, resources.directives, resources.native):
        keywords |= permitted(parse(lines))
    if resources.queue:
        keywords["class"] = identifier("queue", resources.queue)
    if resources.account:
        keywords["account_no"] = identifier("account", resources.account)
    if resources.time_limit:
        keywords["wall_clock_limit"] = str(hard_limit(resources.time_limit, site))
    if nodes := avoided(resources):
        wishes = [f"({keywords['preferences']})"] if "preferences" in keywords else []
        keywords["preferences"] = " && ".join([*wishes, *(f'(Machine != "{n}")' for n in nodes)])
    serial = keywords.get("job_type", "serial").lower() == "serial"
    if resources.nodes and (resources.nodes > 1 or not serial):
        keywords["job_type"] = "parallel" if serial else keywords["job_type"]
        keywords["node"] = str(resources.nodes)
    return _consuming(keywords, _consumables(resources, site))


def user_priority(priority: int) -> int:
    return max(0, min(50 + priority, 100))


def hard_limit(seconds: float, site: LoadLevelerSettings) -> int:
    return math.ceil(seconds + site.limit_margin)


def _consumables(resources: Resources, site: LoadLevelerSettings) -> dict[str, str]:
    wanted = {}
    if resources.gpus:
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


def _consuming(keywords: Keywords, wanted: dict[str, str]) -> Keywords:
    """jobd's amounts are for each node, and `resources` is for each task."""
    if not wanted:
        return keywords
    several_tasks = keywords.keys() & {"tasks_per_node", "total_tasks", "task_geometry"}
    beaten = {name.lower() for name in wanted}
    keywords = dict(keywords)
    for keyword in ("resources", "node_resources"):
        earlier = re.findall(r"(\w+)\s*\(([^)]*)\)", keywords.pop(keyword, ""))
        amounts = {name: amount for name, amount in earlier if name.lower() not in beaten}
        if keyword == ("node_resources" if several_tasks else "resources"):
            amounts |= wanted
        if amounts:
            keywords[keyword] = " ".join(f"{name}({amount})" for name, amount in amounts.items())
    return keywords
