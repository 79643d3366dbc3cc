"""The look-alikes' entry point. Programs in users' folders call `main`, so it must stay."""

import gc
import importlib
import io
import os
import sys
from contextlib import redirect_stderr

from jobd import __version__
from jobd.cli.command import Failure
from jobd.cli.main import as_a_program
from jobd.cli.output import printable
from jobd.cli.slurm.arguments import Answered
from jobd.wire.errors import JobdError
from jobd.wire.sbatch.lookalikes import NATIVE_SLURM, without_look_alikes

COMMANDS = ("sbatch", "squeue", "scancel", "sacct")
MARK = f"from {__name__} import main"  # Every look-alike's file has this line.
_VERSION = f"slurm 24.11.0 (jobd {__version__})"  # Tools choose their options by the number.


def main(name: str) -> int:
    return as_a_program(lambda: _discreetly(name, sys.argv[1:]))


def _discreetly(name: str, words: list[str]) -> int:
    """A tool that reads both streams as one would take a notice for part of the answer."""
    if sys.stderr.isatty() or not os.path.sameopenfile(1, 2):
        return _run(name, words)
    with redirect_stderr(io.StringIO()) as held:
        status = _run(name, words)
    if status:
        sys.stderr.write(held.getvalue())
    return status


def _run(name: str, words: list[str]) -> int:
    gc.disable()  # A long listing has no cycles, and searching it takes half of the time.
    module = importlib.import_module(f"jobd.cli.slurm.{name}")
    try:
        if os.environ.get(NATIVE_SLURM):
            os.execv(_real(name), [name, *words])
        return int(module.run(words))
    except Answered as question:
        print(_VERSION if question.option == "version" else module.USAGE)
        return 0
    except (Failure, JobdError, TimeoutError) as error:
        print(f"{name}: error: {printable(str(error))}", file=sys.stderr)
        return error.status if isinstance(error, Failure) else 1


def _real(name: str) -> str:
    for folder in without_look_alikes(os.environ.get("PATH", os.defpath)).split(":"):
        if os.path.isfile(path := os.path.join(folder, name)) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                if MARK.encode() not in file.read(8192):
                    return path
    raise Failure(f"this is jobd's look-alike, and Slurm's own {name} is not on PATH", 127)
