"""`jobd slurm-commands`, which writes the four programs that start the look-alikes."""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress

from jobd.cli.command import Args, Command, Exit, Failure, Option
from jobd.cli.slurm.main import COMMANDS, MARK
from jobd.wire import places
from jobd.wire.sbatch.lookalikes import LOOK_ALIKES


@Command(
    usage="[--in DIR]",
    options={"options": (Option("--in", "DIR", "make the folder in DIR, and not in your home"),)},
    examples=("jobd slurm-commands", "jobd slurm-commands --in /opt/galaxy"),
)
def slurm_commands(args: Args) -> int:
    """Print a folder of sbatch, squeue, scancel and sacct look-alikes.

    With it first on PATH, tools and scripts that were written for Slurm run their
    jobs through jobd, on any backend:

        export PATH="$(jobd slurm-commands):$PATH"
    """
    # Each installation has its own, so that one cannot replace another's in mid-run.
    own = hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:12]
    parent = getattr(args, "in") or os.path.join(places.user_data_dir(), own)
    folder = os.path.join(os.path.abspath(parent), LOOK_ALIKES)
    if ":" in folder:
        raise Failure(f"{folder} has a colon, so it cannot be on PATH; choose another with --in")
    try:
        os.makedirs(folder, exist_ok=True)
        for name in COMMANDS:
            _save(os.path.join(folder, name), _program(name))
    except OSError as error:
        message = f"cannot write in {folder}: {error.strerror}; choose another place with --in"
        raise Failure(message, Exit.FAILED) from None
    sys.stdout.buffer.write(os.fsencode(folder) + b"\n")
    return Exit.DONE


def _program(name: str) -> bytes:
    """It is not a shell script, since dash would drop exported functions such as `module`."""
    python = f'/usr/bin/env -S "{sys.executable}"' if " " in sys.executable else sys.executable
    return os.fsencode(f"#!{python}\n{MARK}\nraise SystemExit(main({name!r}))\n")


def _save(path: str, program: bytes) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as present:
        if present.read() == program:
            return
    # A tool may be running it at this moment, so it must never be seen half written.
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as draft:
        draft.write(program)
    os.chmod(draft.name, 0o755)
    os.replace(draft.name, path)
