"""What a job runs, in one line for people to read."""

from jobd.client.connection import Json


def command_words(job: Json) -> list[str]:
    """A script that came with no path, as from `sbatch`, is just called `SCRIPT`."""
    script = job.get("script")
    return [*(() if script is None else [script or "SCRIPT"]), *job["command"]]
