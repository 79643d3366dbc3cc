"""Running a job where its caller is, as the command line does."""

import logging
import os

from msgspec.structs import replace

from jobd.wire.spec import Spec


def in_callers_place(spec: Spec, cwd_is_elsewhere: bool = False) -> Spec:
    """Returns the spec with this process's directory and environment, unless it has its own."""
    cwd = None if spec.scratch else os.path.abspath(spec.cwd or ".")
    cwd = spec.cwd if cwd and spec.cwd and cwd_is_elsewhere else cwd
    submit_dir = spec.submit_dir or (None if spec.cwd else cwd)
    base_env = _environment() if spec.base_env is None else spec.base_env
    return replace(spec, cwd=cwd, base_env=base_env, submit_dir=submit_dir)


def back_to_caller(spec: Spec, is_remote: bool) -> Spec:
    """Returns the spec with the directory that its results come back to."""
    if spec.collect_to:
        spec = replace(spec, collect_to=os.path.abspath(spec.collect_to))
    is_away = spec.scratch or spec.cwd is None or is_remote
    if not (is_away and (spec.creates or spec.notify) and spec.submit_dir is None):
        return spec
    here = os.getcwd()
    # A `cwd` that only repeats `submit_dir` would not count as chosen.
    cwd = f"{here}/" if is_remote and spec.cwd and os.fspath(spec.cwd) == here else spec.cwd
    return replace(spec, cwd=cwd, submit_dir=here)


def away_from_caller(spec: Spec) -> Spec:
    """Undoes `in_callers_place`, for a daemon that has other files."""
    cwd = None if spec.cwd == spec.submit_dir else spec.cwd
    base_env = None if spec.base_env and spec.base_env == _environment() else spec.base_env
    return replace(spec, cwd=cwd, base_env=base_env, submit_dir=None, script_path=None)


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
