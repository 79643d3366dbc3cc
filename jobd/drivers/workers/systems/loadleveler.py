"""`# @` lines and LoadLeveler's variables, inside a worker."""

import re
from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from jobd.drivers.loadleveler import keywords, scripts
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.drivers.workers.systems.base import Demands, Standing, System, Unfit, count, size
from jobd.wire.terms import Resources

_HONOURED = ("account_no", "class", "environment", "wall_clock_limit")
# They say when or where the job may run, or that LoadLeveler is to start its tasks.
_BINDING = (
    "dependency", "hold", "host_file", "ll_res_id", "requirements", "startdate", "task_geometry",
    "tasks_per_node", "total_tasks",
)  # fmt: skip
_USUAL = {"job_type": "serial", "node": "1", "node_usage": "shared"}


class LoadLeveler(System):
    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        site, met = cast(LoadLevelerSettings, self.parent.settings), keywords.parse(workers_have)
        cpus, memory, gpus, ignored = 0, 0, 0, []
        for key, value in keywords.parse(asked.directives).items():
            line = f"{key} = {value}"
            if key in ("resources", "node_resources"):
                for name, amount in re.findall(r"(\w+)\s*\(\s*([^)]*?)\s*\)", value.lower()):
                    if name == "consumablecpus":
                        cpus = count(line, amount)
                    elif name == "consumablememory":
                        memory = size(line, amount, "M")
                    elif name == (site.gpu_resource or "").lower():
                        gpus = count(line, amount)
                    else:
                        raise Unfit(line)
            elif key in _HONOURED or value.lower() == _USUAL.get(key) or value == met.get(key):
                continue
            elif key in _BINDING or key in _USUAL:
                raise Unfit(line)
            else:
                ignored.append(line)
        cpus, memory, gpus = asked.cpus or cpus, asked.memory or memory, asked.gpus or gpus
        return Demands(replace(asked, cpus=cpus or None, memory=memory or None, gpus=gpus), ignored)

    def variables(self, job: Standing) -> dict[str, str]:
        values = {"LOADL_STEP_ID": f"{job.id}.0", "LOADLBATCH": "yes"}
        if job.resources.scripted:  # For the names of its files.
            values[scripts.JOB_NUMBER] = job.id
            values |= dict.fromkeys((scripts.SCHEDD, scripts.SCHEDD_HOST), "worker")
        return values
