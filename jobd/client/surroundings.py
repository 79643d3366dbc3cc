"""Running a job where its caller is, as the command line does."""

import logging
import os

from msgspec.structs import replace

from jobd.wire import surroundings
from jobd.wire.spec import Spec


def in_callers_place(spec: Spec) -> Spec:
    """Returns the spec with this process's directory and surroundings, unless it has its own."""
    cwd = None if spec.scratch else os.path.abspath(spec.cwd or ".")
    mine = surroundings.of_this_process() | {"submit_dir": None if spec.cwd else cwd}
    missing = {name: value for name, value in mine.items() if getattr(spec, name) is None}
    base_env = _environment() if spec.base_env is None else spec.base_env
    return replace(spec, cwd=cwd, base_env=base_env, **missing)


def _environment() -> dict[str, str]:
    environment = {}
    for name, value in os.environb.items():
        try:
            environment[name.decode()] = value.decode()
        except UnicodeDecodeError:
            logging.getLogger("jobd").warning(
                "leaving out the variable %r, which is not valid UTF-8", os.fsdecode(name)
            )
    return environment
