"""The names and ids on which the daemon and Slurm's look-alikes agree."""

LOOK_ALIKES = "jobd-slurm-commands"  # The name of the folder that has `sbatch` and the others.
LOOK_ALIKES_FOLDER = "JOBD_SLURM_COMMANDS"  # In a job from that `sbatch`, this has its path.
# Where this variable is set, ids are Slurm's own, so a look-alike gives way to the real command.
NATIVE_SLURM = "JOBD_NATIVE_SLURM"
OWN_ID = "JOBD_SLURM_ID"  # In a job from the sbatch look-alike, this variable has its `raw_id`.
FIRST_TASK = 10**9


def without_look_alikes(path: str) -> str:
    """That search path, less any folder that `jobd slurm-commands` has made."""
    return ":".join(each for each in path.split(":") if not each.rstrip("/").endswith(LOOK_ALIKES))


def raw_id(job: int, array: int | None) -> int:
    """The number that stands for this job alone.

    An array is known by the id of its first task. If that task went by it too, it could not
    cancel itself without cancelling all the others.
    """
    return job + FIRST_TASK if job == array else job
