"""What the launcher, its tasks and the submitter tell each other through files."""

import os
import pickletools
from contextlib import suppress
from pathlib import Path

from submitit.core.utils import JobPaths

# jobd's markers, as the manual names them.
FAILED, NEAR_LIMIT, VACATE = ".FAILED", ".NEAR_LIMIT", ".VACATE"
# Beside them, this stays until the first task listens for the signal to make a checkpoint.
LOADING = "submitit-loading"
# That task leaves one of these as it goes.
REQUEUE, FIRST_FAILED = "submitit-requeue", "submitit-first-failed"
# It leaves this last of all, since srun does not say when one task has ended.
FIRST_LEFT = "submitit-first-left"
# In the working directory, from the notice of a time limit until that has been answered.
UNANSWERED = ".submitit-unanswered"


def has_succeeded(paths: JobPaths) -> bool:
    """The pickle holds ("success", value) or ("error", text). Only its first word is read."""
    with suppress(OSError, ValueError), paths.result_pickle.open("rb") as file:
        words = (word for _, word, _ in pickletools.genops(file) if isinstance(word, str))
        return next(words, None) == "success"
    return False


def names_in(folder: Path | str) -> set[str]:
    """A host remembers a name that it looked up too early as missing, but it lists afresh."""
    with suppress(OSError):  # A mount that is away must not end the job.
        return set(os.listdir(folder))
    return set()


def markers() -> set[str]:
    return names_in(os.environ["JOBD_DIR"])


def marker(name: str) -> Path:
    return Path(os.environ["JOBD_DIR"], name)


def mark(name: str) -> None:
    """For hints that a job can do without, as it must if its container lacks jobs_dir."""
    with suppress(OSError):
        marker(name).touch()


def unmark(name: str) -> None:
    with suppress(OSError):
        marker(name).unlink()
