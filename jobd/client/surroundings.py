"""Running a job where its caller is, as the command line does."""

import logging
import os

from msgspec.structs import replace

from jobd.wire.spec import Spec


def in_callers_place(spec: Spec) -> Spec:
    """Returns the spec with this process's directory and environment, unless it has its own."""
    cwd = None if spec.scratch else os.path.abspath(spec.cwd or ".")
    submit_dir = spec.submit_dir or (None if spec.cwd else cwd)
    base_env = _environment() if spec.base_env is None else spec.base_env
    return replace(spec, cwd=cwd, base_env=base_env, submit_dir=submit_dir)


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
