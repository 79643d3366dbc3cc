"""`#$` lines and Grid Engine's variables, inside a worker."""

from collections.abc import Sequence
from typing import cast

from jobd.drivers.gridengine import options, variables
from jobd.drivers.gridengine.request import GridEngineSettings
from jobd.drivers.workers.systems.base import Demands, Standing, System, Unfit, count, size, sized
from jobd.wire.terms import Resources

_ADVISORY = ("s_rt", "s_vmem", "s_cpu", "h_cpu", "h_stack", "h_core", "h_fsize")
_MEMORY = ("h_vmem", "mem_free", "m_mem_free", "virtual_free", "h_rss", "h_data")


class GridEngine(System):
    of_the_node = ("SGE_ARCH", "SGE_BINARY_PATH", "QUEUE")
    honoured = ("A", "clear", "j", "q")
    binding = ("a", "ar", "dl", "h", "hold_jid", "l", "masterq", "P")  # `l` is any other resource.

    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        site, met = cast(GridEngineSettings, self.parent.settings), options.parse(workers_have)
        slots, memory, gpus, ignored = 0, 0, 0, []
        for option in options.cleared(options.parse(asked.directives)):
            value = option.value.partition("=")[2]
            if option.soft or option.resource in _ADVISORY:
                ignored.append(str(option))
            elif option.name == "pe":
                name, _, span = option.value.partition(" ")
                slots = count(option, span.partition("-")[0] or "1")
                if slots > 1 and name != site.parallel_environment:
                    raise Unfit(str(option))  # It may spread over nodes, and need their list.
            elif option.resource in (site.memory_resource, *_MEMORY):
                memory = max(memory, size(option, value, "B"))
            elif option.resource and option.resource == site.gpu_resource:
                gpus = count(option, value)
            elif option.resource != "h_rt":
                ignored += self.if_ignored(option.name, option, option in met)
        each = asked.cpus or slots or 1
        memory *= each if site.memory_per_slot else 1
        gpus *= each if site.gpus_per_slot else 1
        return Demands(sized(asked, slots, memory, gpus), ignored)

    def variables(self, job: Standing) -> dict[str, str]:
        lone = dict.fromkeys(("ID", "FIRST", "LAST", "STEPSIZE"), "undefined")
        return {
            **{f"SGE_TASK_{part}": value for part, value in lone.items()},
            # A script's array shares one, as under qsub. Any other job has its own.
            "JOB_ID": job.array_id if job.resources.scripted else job.id,
            "NSLOTS": str(job.resources.all_cpus),
            "NHOSTS": "1",
            "NQUEUES": "1",
            "RESTARTED": "0",
            "ENVIRONMENT": "BATCH",
        }

    def name_in_a_folder(self, stream: str, is_array: bool) -> str:
        return variables.output_name(stream, is_array)
