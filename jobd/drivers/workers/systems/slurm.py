"""`#SBATCH` lines and Slurm's variables, inside a worker."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobd.drivers.directives import mebibytes
from jobd.drivers.slurm import options, variables
from jobd.drivers.workers.systems.base import Demands, Standing, System, Unfit, count, size
from jobd.wire.placeholders import variable_pieces
from jobd.wire.sbatch.syntax import Option, is_time
from jobd.wire.terms import Resources


class Slurm(System):
    of_the_node = ("SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    honoured = (
        "account", "cpus-per-gpu", "cpus-per-task", "export", "gpus", "gpus-per-node",
        "gpus-per-task", "gres", "mem", "mem-per-cpu", "mem-per-gpu", "mincpus", "no-requeue",
        "nodes", "ntasks", "ntasks-per-node", "partition", "tasks-per-node", "time",
    )  # fmt: skip
    binding = (
        "bb", "bbf", "begin", "constraint", "container", "deadline", "dependency", "exclude",
        "exclusive", "gpus-per-socket", "hold", "licenses", "nodefile", "nodelist",
        "ntasks-per-gpu", "reboot", "reservation", "tres-per-task",
    )  # fmt: skip

    def demands(self, asked: Resources, workers_have: Sequence[str]) -> Demands:
        met, given = options.read(workers_have), options.read(asked.directives)
        ignored = [line for it in given for line in self.if_ignored(it.name, it, it in met)]
        last = {each.name: each for each in given}
        if (time := last.get("time")) and not is_time(time.value or ""):
            raise ValueError(f"{time} is not a time limit")
        return Demands(_sized(asked, last), ignored)

    @staticmethod
    def variables(job: Standing) -> dict[str, str]:
        launch, has = job.launch, job.resources
        values = {
            "SLURM_JOB_ID": job.id,
            "SLURM_JOB_USER": job.user,
            "SLURM_JOB_NUM_NODES": "1",
            "SLURM_CPUS_PER_TASK": str(has.cpus or 1),
            "SLURM_CPUS_ON_NODE": str(has.all_cpus),
            "SLURM_JOB_CPUS_PER_NODE": str(has.all_cpus),
        }
        if has.tasks:
            values["SLURM_NTASKS"] = values["SLURM_NPROCS"] = str(has.tasks)
        if has.memory:
            values["SLURM_MEM_PER_NODE"] = str(mebibytes(has.memory))
            values["SLURM_MEM_PER_CPU"] = str(mebibytes(has.memory / has.all_cpus))
        if has.gpus:
            values["SLURM_GPUS_ON_NODE"] = str(has.gpus)
        if launch.index is not None:
            values["SLURM_ARRAY_JOB_ID"] = job.array_id
        if has.scripted:  # With these, an MPI launcher would take any command to be Slurm's.
            values |= {"SLURM_JOBID": job.id, "SLURM_NNODES": "1"}
            values["SLURM_TASKS_PER_NODE"] = str(has.tasks or 1)
        ids = {"SLURM_JOB_ID": job.id, "SLURM_JOB_SLUID": job.id, variables.ARRAY: job.array_id}
        for _, name in variable_pieces(f"{launch.stdout}{launch.stderr}{launch.stdin}"):
            if name and (plain := variables.unpadded(name)[1]) in ids:
                values[name] = ids[plain]
        return values


def _sized(asked: Resources, given: Mapping[str, Option]) -> Resources:
    def number(*names: str) -> int:
        return next((count(given[n], given[n].value) for n in names if n in given), 0)

    def amount(name: str) -> int:
        return size(given[name], given[name].value, "M") if name in given else 0

    nodes = given.get("nodes")
    fewest = count(nodes, (nodes.value or "").partition("-")[0]) if nodes else 1
    tasks = asked.tasks or number("ntasks", "ntasks-per-node", "tasks-per-node") or None
    gpus, kind = _gpus(given, tasks or 1)
    gpus, kind = asked.gpus or gpus, asked.gpu_type or (None if asked.gpus else kind)
    shared = max(number("cpus-per-gpu") * gpus, number("mincpus"))
    cpus = asked.cpus or max(number("cpus-per-task"), -(-shared // (tasks or 1))) or None
    all_cpus = (cpus or 1) * (tasks or 1)
    memory = amount("mem") or amount("mem-per-cpu") * all_cpus or amount("mem-per-gpu") * gpus
    return replace(
        asked,
        cpus=cpus,
        tasks=tasks,
        memory=asked.memory or memory or None,
        gpus=gpus,
        gpu_type=kind,
        nodes=asked.nodes or (fewest if fewest > 1 else None),
    )


def _gpus(given: Mapping[str, Option], tasks: int) -> tuple[int, str | None]:
    """How many, and of which type."""
    requests = [(given[n], given[n].value or "") for n in ("gpus", "gpus-per-node") if n in given]
    if each := given.get("gpus-per-task"):
        requests.append((each, each.value or ""))
    if (gres := given.get("gres")) and (gres.value or "").lower() != "none":
        for part in (gres.value or "").split(","):
            name, _, rest = part.removeprefix("gres/").partition(":")
            if name != "gpu":
                raise Unfit(str(gres))
            has_count = rest.rpartition(":")[2].isdigit()
            requests.append((gres, rest if has_count else f"{rest}:1"))
    if not requests:
        return 0, None
    option, text = requests[0]
    kind, _, number = text.rpartition(":")
    return count(option, number) * (tasks if option.name == "gpus-per-task" else 1), kind or None
