"""From an executor's parameters to a spec."""

import math
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace
from submitit import Job

from jobd.client import given
from jobd.wire.decoding import convert, suggestion
from jobd.wire.spec import Count, Gpus, Spec, Word
from jobd.workflows.submitit.job import JobdJob

_Positive = Annotated[float, Meta(gt=0, le=1e9)]

_DEPENDENCIES = ("after", "after_any", "after_failure", "after_each")
# The fields of a spec that the plugin fills in, and what a user gives in their place.
_INSTEAD = {
    "cpus": "cpus_per_task", "gpus": "gpus_per_node", "tasks": "tasks_per_node",
    "time_limit": "timeout_min", "grace": "jobd_signal_delay_s", "array": "map_array",
    "max_running": "jobd_array_parallelism", "stdout": "the folder", "stderr": "the folder",
    "notice_signal": "the variable SUBMITIT_PREEMPT_SIGNAL",
}  # fmt: skip
_FOR_COMMANDS = (
    "command", "shell", "script", "script_encoding", "script_name", "script_path", "application",
    "sbatch", "key", "resume", "dry_run",
)  # fmt: skip


class Terms(Struct, kw_only=True):
    """The parameters that are submitit's words. The defaults are those of its Slurm executor."""

    name: Word = "submitit"
    timeout_min: _Positive = 5
    mem_gb: Annotated[float, Meta(ge=0, le=1e9)] = 0
    nodes: Count = 1
    cpus_per_task: Count | None = None
    gpus_per_node: Gpus = 0
    tasks_per_node: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    stderr_to_stdout: bool = False
    array_parallelism: Count = 256
    signal_delay_s: _Positive = 90
    setup: tuple[str, ...] = ()


class Request(NamedTuple):
    terms: Terms
    spec: Spec  # It still lacks its command and its files.


def read(parameters: dict[str, Any]) -> Request:
    """Raises ValueError, with the parameter's name."""
    fields = {name: value for name, value in parameters.items() if value is not None}
    own = {name: fields.pop(name) for name in Terms.__struct_fields__ if name in fields}
    terms = convert(own, Terms)
    terms.tasks_per_node = terms.tasks_per_node or 1  # On Slurm, too, 0 stands for 1.
    for name in fields:
        _check_name(name)
    spec = convert(_defaults(terms) | {k: _plain(k, v) for k, v in fields.items()}, Spec)
    if terms.nodes > 1:
        spec = replace(spec, native=(*spec.native, f"--ntasks-per-node={terms.tasks_per_node}"))
    return Request(terms, spec)


def _defaults(terms: Terms) -> dict[str, Any]:
    tasks = terms.nodes * terms.tasks_per_node
    return {
        "name": terms.name,
        "time_limit": f"{terms.timeout_min * 60:f}s",
        "memory": f"{math.ceil(terms.mem_gb * 1024)}M" if terms.mem_gb else None,
        "cpus": terms.cpus_per_task,
        "gpus": terms.gpus_per_node,
        "nodes": terms.nodes if tasks > 1 else None,
        "tasks": tasks if tasks > 1 else None,
        "preemptible": True,  # submitit runs every job again that was preempted.
        # After a signal of jobd's a job would run again however it exited, so it could never fail.
        "notice_signal": "none",
        "grace": f"{terms.signal_delay_s:f}s",
    }


def _check_name(name: str) -> None:
    if name in _INSTEAD:
        raise ValueError(f"jobd_{name} cannot be set; use {_INSTEAD[name]}")
    if name in _FOR_COMMANDS:
        raise ValueError(f"jobd_{name} cannot be set, since submitit's jobs are functions")
    if name not in Spec.__struct_fields__:
        known = {*Terms.__struct_fields__, *Spec.__struct_fields__} - {*_INSTEAD, *_FOR_COMMANDS}
        advice = suggestion(name, known) or (
            "; jobd_queue names a partition, and jobd_native takes the batch system's own options"
        )
        raise ValueError(f"jobd has no parameter {name!r}{advice}")


def _plain(name: str, value: Any) -> Any:
    """Returns the value as a spec has it. Programs also give jobs, paths and timedeltas."""
    if isinstance(value, list | tuple):
        return [_plain(name, each) for each in value]
    if isinstance(value, Job) and name in _DEPENDENCIES:
        if not isinstance(value, JobdJob):  # jobd would take its id for one of its own jobs.
            raise ValueError(f"{name}: job {value.job_id} is another cluster's, and not jobd's")
        return value.job_id
    return str(value) if isinstance(value, PurePath) else given.text(value)
