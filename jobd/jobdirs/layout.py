"""Where things are under `jobs_dir`. Running jobs depend on these names across upgrades."""

import re

from msgspec import Struct

from jobd.wire.sbatch.lookalikes import LOOK_ALIKES

STAMP = ".jobd"
SHARD_SIZE = 1000
STREAMS = ("out", "err")  # What `Layout.log` is called with, and so what a purge removes.


class Layout(Struct, frozen=True):
    """One owner's part of `jobs_dir`."""

    root: str
    stamp: str  # What the stamp file holds. Without it the mount is missing, not the job.
    uid: int

    @property
    def home(self) -> str:
        return f"{self.root}/{self.uid}"

    @property
    def attrs_folder(self) -> str:
        """Apart from the markers, so that it can be watched for local jobs too."""
        return f"{self.home}/attrs"

    @property
    def slurm_tools(self) -> str:
        return f"{self.home}/{LOOK_ALIKES}"

    def shard(self, job: int) -> str:
        """The watched folder that holds this job's job directories, among others'."""
        return f"{self.home}/jobs/{job // SHARD_SIZE}"

    def job_dir(self, job: int, token: str) -> str:
        return f"{self.shard(job)}/{job}-{token}"

    def script(self, job: int, token: str) -> str:
        return f"{self.job_dir(job, token)}/script"

    def attrs(self, job: int) -> str:
        return f"{self.attrs_folder}/{job}.attrs"

    def workdir(self, job: int) -> str:
        return f"{self.home}/work/{job // SHARD_SIZE}/{job}"

    def staging(self, job: int) -> str:
        """Where inputs are copied. It becomes the working directory once they are all there."""
        return f"{self.workdir(job)}.staging"

    def log(self, job: int, attempt: int, stream: str) -> str:
        return f"{self.home}/logs/{job // SHARD_SIZE}/{job}.{attempt}.{stream}"

    def uploads(self, owner: int) -> str:
        """`owner` sent them, who is not `uid` where all jobs run as the daemon's user."""
        return f"{self.home}/uploads/{owner}"

    def upload(self, owner: int, name: str) -> str:
        return f"{self.uploads(owner)}/{name}"

    def upload_draft(self, owner: int, name: str) -> str:
        return f"{self.upload(owner, name)}.draft"

    def upload_tally(self, owner: int, name: str) -> str:
        """It holds the number of bytes in the draft, which would be slow to count at each write."""
        return f"{self.upload(owner, name)}.size"

    def submission(self, token: str) -> str:
        """The frame and its data, for as long as an attempt of this submission may run."""
        return f"{self.home}/submissions/{token}"


def workdirs_named(text: str) -> set[int]:
    """The jobs whose working directories `text` points into.

    The root is not compared, since links and mounts give it many names.
    """
    found = re.findall(r"/[0-9]+/work/([0-9]{1,15})/([0-9]{1,18})(?![0-9])", text)
    return {int(job) for shard, job in found if int(job) // SHARD_SIZE == int(shard)}
