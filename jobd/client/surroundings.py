"""Running a job where its caller is, as the command line does."""

import logging
import os

from msgspec.structs import replace

from jobd.client import sharing
from jobd.client.discovery import Sharing
from jobd.client.link import Link
from jobd.client.steps import Steps
from jobd.wire.spec import Spec


def in_callers_place(link: Link, spec: Spec) -> Steps[Spec]:
    """Returns the spec with this process's directory and environment, unless it has its own.

    They mean nothing to a daemon that has other files.
    """
    if (yield from sharing.of(link)) == Sharing.NONE:
        return spec
    cwd = None if spec.scratch else os.path.abspath(spec.cwd or ".")
    if cwd and spec.cwd and (yield from sharing.is_remote(link, spec.backend)):
        cwd = spec.cwd
    submit_dir = spec.submit_dir or (None if spec.cwd else cwd)
    base_env = _environment() if spec.base_env is None else spec.base_env
    return replace(spec, cwd=cwd, base_env=base_env, submit_dir=submit_dir)


def back_to_caller(link: Link, spec: Spec) -> Steps[Spec]:
    """Returns the spec with the directory that its results come back to."""
    if spec.collect_to:
        spec = replace(spec, collect_to=os.path.abspath(spec.collect_to))
    if not (spec.creates or spec.notify) or spec.submit_dir is not None:
        return spec
    if spec.scratch or spec.cwd is None:
        return replace(spec, submit_dir=os.getcwd())
    if not (yield from sharing.is_remote(link, spec.backend)):
        return spec
    here = os.getcwd()
    return replace(spec, cwd=sharing.as_chosen(os.fspath(spec.cwd), here), submit_dir=here)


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
