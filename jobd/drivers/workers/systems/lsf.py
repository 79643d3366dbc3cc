"""`#BSUB` lines and LSF's variables, inside a worker."""

import re
from collections.abc import Sequence
from typing import cast

from jobd.drivers.lsf import options
from jobd.drivers.lsf.options import Option
from jobd.drivers.lsf.settings import LsfSettings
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
from jobd.wire.placeholders import variable
from jobd.wire.terms import Resources

_SECTION = r"(\w+)\[([^]]*)\]"


class Lsf(System):
    honoured = ("P", "q", "W")
    binding = ("app", "b", "E", "Ep", "f", "H", "hostfile", "m", "nnodes", "t", "U", "w", "x")

    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        site, met = cast(LsfSettings, self.parent.settings), options.parse(workers_have)
        unit = site.memory_unit or "MB"
        given = options.parse(asked.directives)
        slots, limit, reserved, gpus, ignored = 0, 0, 0, 0, []
        for option in sorted(given, key=lambda each: each.name != "n"):
            value = option.value or ""
            if option.name == "n":
                slots = count(option, value.partition(",")[0])
            elif option.name == "M":
                limit = size(option, value.rstrip("!"), unit)
            elif option.name == "gpu":
                wishes = dict(settings_in(value, ":"))
                gpus = count(option, wishes.get("num", "1").partition("/")[0])
                if "gmodel" in wishes:
                    raise Unfit(str(option))
            elif option.name == "R" and (option not in met or "rusage" in value):
                reserved = _reserved(option, slots or 1, unit) or reserved
            else:
                ignored += self.if_ignored(option.name, option, option in met)
        reserved *= (asked.cpus or slots or 1) if site.memory_per_slot else 1
        return Demands(sized(asked, slots, max(limit, reserved), gpus), ignored)

    def variables(self, job: Standing) -> dict[str, str]:
        cpus = str(job.resources.all_cpus)
        return {
            # A script's array shares one, as under bsub. Any other job has its own.
            "LSB_JOBID": job.array_id if job.resources.scripted else job.id,
            "LSB_BATCH_JID": job.id,
            "LSB_DJOB_NUMPROC": cpus,
            "LSB_MAX_NUM_PROCESSORS": cpus,
        }

    def name_in_a_folder(self, stream: str, is_array: bool) -> str:
        return variable("LSB_BATCH_JID") + (".out" if stream == "o" else ".err")


def _reserved(option: Option, slots: int, unit: str) -> int:
    """The memory in `-R`, which may otherwise only ask for one host."""
    text, memory = option.value or "", 0
    if re.sub(_SECTION, "", text).strip():
        raise Unfit(str(option))
    for section, body in re.findall(_SECTION, text):
        for name, value in settings_in(body, ":,"):
            if (section, name) == ("rusage", "mem"):
                memory = size(option, value.partition("/")[0], unit)
            elif (section, name) == ("span", "ptile"):
                if count(option, value) < slots:
                    raise Unfit(str(option))
            elif (section, name, value) != ("span", "hosts", "1"):
                raise Unfit(str(option))
    return memory
