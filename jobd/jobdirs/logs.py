"""Reading a job's output."""

import os
import stat


def read(path: str, offset: int, limit: int) -> bytes:
    """Up to `limit` bytes. A file that the job has not made yet reads as empty."""
    try:
        # Before opening, since even that can act on a device or release a pipe's writer.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError(f"cannot read {path}: it is not a regular file")
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            return os.pread(file, limit, offset)
        finally:
            os.close(file)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
