"""Letters between the daemon and a worker: JSON files in the worker's job directory.

Each has a name that was never used before, and gets it only when whole. The reader lists the
folder, and opens only what it has seen there. So no host's cache of names or sizes comes into it.
The reader deletes a letter once it has acted on it.

    `order.*`, to the worker: a list of messages, each with a `kind`
        run      token, sender, gpus, environments, and orders as in `local.protocol`
        close    start no more jobs, and leave after the last
        cancel, start, and the requests of `local.protocol`, each with its job and token

    `report.*`, from the worker: a `contract.Mail`

The daemon may be upgraded under a running worker. Each side skips kinds and fields that it does not
know, so adding some is safe, and nothing else may change. Standard library only.
"""

import os
from contextlib import suppress

from jobd.jobdirs.files import replace_file

ORDER, REPORT = "order.", "report."


def send(folder: str, name: str, data: bytes) -> None:
    replace_file(f"{folder}/{name}", data)


def waiting(folder: str, kind: str) -> list[str]:
    """Their names, oldest first."""
    return sorted(n for n in os.listdir(folder) if n.startswith(kind) and not n.endswith(".draft"))


def read(folder: str, name: str) -> bytes:
    """It is empty if this host still lists a letter that has been deleted."""
    try:
        with open(os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read() or b""
    except FileNotFoundError:
        return b""


def delete(folder: str, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{name}")
