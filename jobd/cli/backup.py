"""`jobd backup`. The file is written here, with the caller's rights, and not by the daemon."""

import os
import signal
import tempfile

from jobd.cli.command import Args, Command, Exit, Failure, Option
from jobd.cli.connect import connect
from jobd.cli.output import print_line
from jobd.wire.units import format_size

_COPY_SECONDS = 3600  # The daemon sends nothing until it has made its copy.


@Command(
    usage="[--force] FILE",
    options={
        "options": (
            Option("file", "FILE", "where to write it"),
            Option("-f --force", None, "replace the file if it exists"),
        )
    },
    examples=("jobd backup /srv/backups/jobd.db",),
)
def backup(args: Args) -> int:
    """Copy the daemon's database while it runs.

    The file appears whole or not at all. Only you can read it, since it holds jobs'
    environments.
    """
    path = args.file
    if path in ("", "-") or (os.path.exists(path) and not os.path.isfile(path)):
        raise Failure(f"cannot write the backup to {path!r}: it must be a regular file")
    if os.path.lexists(path) and not args.force:
        raise Failure(f"{path} exists; --force replaces it", Exit.FAILED)
    daemon = connect()
    live = os.path.join(daemon.get("/v1/status")["state_dir"], "jobd.db")
    if os.path.realpath(path) in (os.path.realpath(live + end) for end in ("", "-wal", "-shm")):
        raise Failure(f"{path} is the daemon's own database")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The draft must be removed.
    folder, size = os.path.dirname(path) or ".", 0
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".jobd-backup-") as private:
            descriptor, draft = tempfile.mkstemp(dir=private)
            with open(descriptor, "wb") as file:
                for chunk in daemon.connection.stream("POST", "/v1/backup", b"", _COPY_SECONDS):
                    size += file.write(chunk)
                file.flush()
                os.fsync(descriptor)
            _publish(draft, path, args.force)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}", Exit.FAILED) from None
    print_line(f"wrote {path} ({format_size(size)})")
    return Exit.DONE


def _publish(draft: str, path: str, replace: bool) -> None:
    if replace:
        os.replace(draft, path)
        return
    try:
        os.link(draft, path)  # Unlike a rename, this spares a file that has appeared meanwhile.
    except OSError:
        if os.path.lexists(path):
            raise
        os.rename(draft, path)  # Some file systems have no links.
