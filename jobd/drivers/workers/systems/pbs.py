"""`#PBS` lines and the variables of PBS and Torque, inside a worker."""

from collections.abc import Mapping, Sequence
from typing import cast

from msgspec.structs import replace

from jobd.drivers.pbsfamily import options, outputs
from jobd.drivers.pbsfamily.driver import FamilyDriver
from jobd.drivers.workers.systems.base import (
    Demands,
    Standing,
    System,
    Unfit,
    count,
    settings_in,
    size,
    sized,
)
from jobd.wire.terms import Resources

_AMOUNTS = {
    "ncpus": "cpus", "ppn": "cpus", "procs": "cpus", "ngpus": "gpus", "gpus": "gpus",
    "mem": "memory", "pmem": "memory for each",
}  # fmt: skip
_ADVISORY = ("mpiprocs", "ompthreads", "vmem", "pvmem", "cput", "pcput", "place", "nice")


class Pbs(System):
    honoured = ("-A", "-q")
    binding = (
        "-a", "-h", "-P", "-W depend", "-W group_list", "-W stagein", "-W stageout", "-W x",
        "-l",  # Any resource that is not known here.
    )  # fmt: skip

    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        dialect = cast(FamilyDriver, self.parent).dialect
        met = options.parse(workers_have, dialect)
        amounts: dict[str, int] = {}
        ignored = []
        for key, value in options.parse(asked.directives, dialect).items():
            [line] = options.as_directives({key: value})
            name = key.removeprefix("-l ")
            if name in ("select", "nodes"):
                amounts |= _of_chunks(line, value)
            elif name in _AMOUNTS:
                amounts |= _amount(line, name, value)
            elif name != "walltime":
                kind = key if name in (key, *_ADVISORY) else "-l"
                ignored += self.if_ignored(kind, line, met.get(key) == value)
        return Demands(_sized(asked, amounts), ignored)

    def variables(self, job: Standing) -> dict[str, str]:
        launch, cpus = job.launch, str(job.resources.all_cpus)
        values = dict.fromkeys(("NCPUS", "PBS_NP", "PBS_NUM_PPN"), cpus)
        values |= {"PBS_JOBID": job.id, "PBS_ENVIRONMENT": "PBS_BATCH", "PBS_NUM_NODES": "1"}
        if launch.index is not None:
            values["PBS_ARRAY_ID"] = job.array_id
        if job.resources.scripted:
            values["PBS_JOBDIR"] = launch.env["JOBD_WORKDIR"]
            values |= {outputs.NAME: launch.name.replace("/", "_"), outputs.NUMBER: job.array_id}
        return values

    def name_in_a_folder(self, stream: str, is_array: bool) -> str:
        dialect = cast(FamilyDriver, self.parent).dialect
        return outputs.name_in_a_folder(stream, "{index}" if is_array else None, dialect)


def _amount(line: str, name: str, value: str) -> dict[str, int]:
    return {_AMOUNTS[name]: size(line, value, "B") if "mem" in name else count(line, value)}


def _of_chunks(line: str, text: str) -> dict[str, int]:
    """From the like of `1:ncpus=4:mem=8gb`, or `1:ppn=4`."""
    amounts: dict[str, int] = {}
    for name, value in settings_in(text, ":"):
        if name.isdigit() and not value:
            amounts["nodes"] = count(line, name)
        elif name in _AMOUNTS and "+" not in value:
            amounts |= _amount(line, name, value)
        elif name not in _ADVISORY or "+" in value:
            raise Unfit(line)
    return amounts


def _sized(asked: Resources, amounts: Mapping[str, int]) -> Resources:
    cpus, nodes = asked.cpus or amounts.get("cpus", 0), amounts.get("nodes", 1)
    memory = amounts.get("memory") or amounts.get("memory for each", 0) * (cpus or 1)
    asked = sized(asked, cpus, memory, amounts.get("gpus", 0))
    return replace(asked, nodes=asked.nodes or (nodes if nodes > 1 else None))
