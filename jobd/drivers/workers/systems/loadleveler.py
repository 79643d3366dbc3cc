"""`# @` lines and LoadLeveler's variables, inside a worker."""

import re
from collections.abc import Sequence
from typing import cast

from jobd.drivers.loadleveler import keywords, scripts
from jobd.drivers.loadleveler.settings import LoadLevelerSettings
from jobd.drivers.workers.systems.base import Demands, Standing, System, Unfit, count, size, sized
from jobd.wire.terms import Resources

_USUAL = {"job_type": "serial", "node": "1", "node_usage": "shared"}


class LoadLeveler(System):
    honoured = ("account_no", "class", "environment", "wall_clock_limit")
    binding = (
        "dependency", "hold", "host_file", "ll_res_id", "requirements", "startdate",
        "task_geometry", "tasks_per_node", "total_tasks", *_USUAL,
    )  # fmt: skip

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
            elif value.lower() != _USUAL.get(key):
                ignored += self.if_ignored(key, line, value == met.get(key))
        return Demands(sized(asked, cpus, memory, gpus), ignored)

    def variables(self, job: Standing) -> dict[str, str]:
        values = {"LOADL_STEP_ID": f"{job.id}.0", "LOADLBATCH": "yes"}
        if job.resources.scripted:  # For the names of its files.
            values[scripts.JOB_NUMBER] = job.id
            values |= dict.fromkeys((scripts.SCHEDD, scripts.SCHEDD_HOST), "worker")
        return values
