"""What a job from the sbatch look-alike finds in place of `srun` and Slurm's other commands."""

from contextlib import suppress
from importlib.resources import files

from jobd.jobdirs.files import make_folder, replace_file
from jobd.jobdirs.layout import Layout

# Read at import, while an agent still has the daemon's rights.
_TOOL = files("jobd.jobdirs").joinpath("sh/slurm-tool.sh").read_bytes()
_NAMES = ("sbatch", "squeue", "scancel", "sacct", "sinfo", "sstat", "sbcast", "scontrol", "srun")


def provide(layout: Layout) -> None:
    """All of an owner's jobs share them."""
    with suppress(FileNotFoundError), open(f"{layout.slurm_tools}/{_NAMES[-1]}", "rb") as last:
        if last.read() == _TOOL:
            return
    make_folder(layout.slurm_tools, layout.home)
    for name in _NAMES:
        replace_file(f"{layout.slurm_tools}/{name}", _TOOL, 0o700)
