"""From a job's resources to qsub's options, in the words that this site uses."""

import math
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from jobd.drivers.batch import BatchSettings
from jobd.drivers.directives import avoided, gpu_type, identifier, mebibytes
from jobd.drivers.gridengine.jobs import JobInfo
from jobd.drivers.gridengine.options import CLEAR, Option, last, overridden, parse, permitted
from jobd.wire.terms import Resources

# qsub can tell in advance whether these can be met. It would refuse any measured resource.
_VERIFIABLE = (None, "h_rt", "h_vmem")
_TYPED_REQUEST = r"(\w|\{type\})([\w=,.*-]|\{(type|gpus)\})*"


class GridEngineSettings(BatchSettings, frozen=True, kw_only=True):
    parallel_environment: str = "smp"  # One that keeps a job's slots on one node.
    multi_node_environment: str | None = None  # One that gives `{cpus}` slots on each node.
    task_environment: str | None = None  # One that spreads slots over any nodes.
    memory_resource: str = "h_vmem"
    memory_per_slot: bool = True
    gpu_resource: str | None = None
    gpus_per_slot: bool = False
    typed_gpu_request: str | None = None  # As `-l` takes it, with `{type}` and `{gpus}`.

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("parallel_environment", "multi_node_environment", "task_environment",
                    "memory_resource", "gpu_resource"):  # fmt: skip
            name = getattr(self, key)
            if name is not None and not re.fullmatch(r"(\w|\*)([\w.*-]|\{cpus\})*", name):
                raise ValueError(f"{key}: {name!r} is not a name that Grid Engine gives")
        typed = self.typed_gpu_request
        if typed is not None and not ("{type}" in typed and re.fullmatch(_TYPED_REQUEST, typed)):
            example = "gpu={gpus},gpu_type={type}"
            raise ValueError(f"typed_gpu_request: {typed!r} is not a request such as {example!r}")


def request(resources: Resources, priority: int, site: GridEngineSettings) -> list[Option]:
    """Each source overrides those before it: the site, the script, `native`, and the spec."""
    options = [Option("p", native_priority(priority))] if priority < 0 else []
    script = permitted(parse(resources.directives), in_script=resources.scripted)
    # That one stands for qsub's files, and spares the site's own directives.
    first = [script.pop(0)] if resources.scripted and script[:1] == [CLEAR] else []
    for source in (permitted(parse(site.directives)), script, permitted(parse(resources.native))):
        options = overridden(options, source)
    options = first + overridden(options, list(_from_spec(resources, site, last(options, "pe"))))
    if not last(options, "w") and all(option.resource in _VERIFIABLE for option in options):
        # Or a request that nothing can meet waits without a word. qsub would accept a script's.
        options.append(Option("w", "w" if resources.scripted else "e"))
    if nodes := avoided(resources):
        options.append(Option("l", f"hostname=!({'|'.join(nodes)})", soft=True))
    return options


def native_priority(priority: int) -> str:
    """Only operators may ask for more than the usual one."""
    return str(max(-1023, min(priority, 0)))


def alteration(
    changes: Resources, native: Mapping[str, str], job: JobInfo, site: GridEngineSettings
) -> list[str]:
    """qalter's arguments. Its `-l` replaces the whole list, so the rest must be said again."""
    parallel = Option("pe", job.parallel) if job.parallel else None
    if changes.cpus or changes.nodes:
        usual = site.parallel_environment, changes.tasks and site.task_environment
        if parallel and not changes.nodes and job.parallel.split()[0] not in usual:
            raise ValueError(f"it asks for -pe {job.parallel}, so give both its cpus and its nodes")
        if site.memory_per_slot and not changes.memory and site.memory_resource in job.amounts:
            memory = job.amounts[site.memory_resource] * _slots(parallel)
            changes = replace(changes, memory=round(memory))
    else:
        changes = replace(changes, tasks=None)  # Its slots stay as they are.
    options = permitted(parse(f"-l {name}={value}" for name, value in native.items()))
    options += _from_spec(changes, site, parallel)
    arguments = [word for each in options if each.name != "l" for word in str(each).split()]
    if last(options, "l"):
        options = overridden([Option("l", each) for each in job.resources], options)
        arguments += ["-l", ",".join(each.value for each in options if each.name == "l")]
    return arguments


def _from_spec(
    resources: Resources, site: GridEngineSettings, parallel: Option | None
) -> Iterator[Option]:
    """`parallel` is the `-pe` that the job has without these."""
    nodes, slots = resources.nodes or 1, resources.all_cpus
    cpus = slots // nodes  # On each node.
    if nodes > 1:
        if site.multi_node_environment is None:
            raise ValueError("it has no multi_node_environment, so a job gets only one node")
        if (resources.tasks or nodes) % nodes:
            raise ValueError(f"it gives each node as many tasks, so it needs a multiple of {nodes}")
        yield Option("pe", f"{site.multi_node_environment.replace('{cpus}', str(cpus))} {slots}")
    elif resources.tasks and not resources.nodes and (parallel or slots > 1):
        yield Option("pe", f"{_for_tasks(resources, site, parallel)} {slots}")
    elif slots > 1 or ((resources.cpus or resources.tasks) and parallel):
        yield Option("pe", f"{site.parallel_environment} {slots}")
    else:
        cpus = _slots(parallel)

    if resources.queue:
        yield Option("q", identifier("queue", resources.queue))
    if resources.account:
        yield Option("A", identifier("account", resources.account))
    if resources.time_limit:
        yield Option("l", f"h_rt={math.ceil(resources.time_limit)}")
    if resources.memory:
        share = resources.memory / (cpus if site.memory_per_slot else 1)
        yield Option("l", f"{site.memory_resource}={mebibytes(share)}M")
    if resources.gpus:
        gpus, left = divmod(resources.gpus, cpus if site.gpus_per_slot else 1)
        requests = _gpu_request(resources.gpu_type, site).replace("{gpus}", str(gpus))
        if left:
            raise ValueError(f"it counts GPUs by slot, so they must be a multiple of {cpus}")
        yield from (Option("l", each) for each in requests.split(","))


def _for_tasks(resources: Resources, site: GridEngineSettings, parallel: Option | None) -> str:
    if parallel:
        return parallel.value.partition(" ")[0]
    # An environment that spreads slots at will could split one task's between nodes.
    spreads = (resources.cpus or 1) == 1 and site.task_environment
    return spreads or site.parallel_environment


def _gpu_request(kind: str | None, site: GridEngineSettings) -> str:
    if kind is None:
        if site.gpu_resource is None:
            raise ValueError("it has no gpu_resource, so a job cannot ask for GPUs")
        return f"{site.gpu_resource}={{gpus}}"
    if site.typed_gpu_request is None:
        raise ValueError("it has no typed_gpu_request, so a job cannot ask for a type of GPU")
    return site.typed_gpu_request.replace("{type}", gpu_type(kind))


def _slots(parallel: Option | None) -> int:
    """The fewest that it can be given, from `NAME 4` or `NAME 4-8`."""
    fewest = parallel and re.search(r" ([1-9][0-9]*)", parallel.value)
    return int(fewest[1]) if fewest else 1
