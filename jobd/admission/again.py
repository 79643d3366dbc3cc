"""From a stored job back to a spec, so that a retry can pass admission again."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.json import decode
from msgspec.structs import asdict, replace

from jobd.state.job import Description, Surroundings
from jobd.wire.placeholders import NUMBERS, escape
from jobd.wire.spec import Retry, Spec
from jobd.wire.terms import Policy, Resources

_UNITS = {"memory": "B", "time_limit": "s", "retry_delay": "s", "grace": "s", "stall_limit": "s"}
# What a script's directives or its batch system's defaults can set.
_SCRIPTED = ("name", "stdout", "stderr", "command")
_BOOKED = ("queue", "account", "time_limit")
# These are named by one batch system, and mean nothing to another.
NATIVE: dict[str, Any] = {"queue": None, "account": None, "native": ()}


def bare_spec(of: Description, blobs: Mapping[str, bytes], backend: str) -> Spec:
    """What it runs and where it was sent from, with none of the options that it was given."""
    around = decode(blobs[of.surroundings] if of.surroundings else "{}", type=Surroundings)
    cwd, submit_dir = of.origin or (of.cwd, None)
    return Spec(
        backend=backend,
        cwd=cwd,
        submit_dir=submit_dir,
        scratch=of.cwd is None,
        base_env=decode(blobs[of.base_env]),
        umask=around.umask,
        limits={name: "unlimited" if n < 0 else n for name, n in around.limits.items()},
        array=of.array and of.array[1],
        sbatch=of.sbatch,
        script_path=of.script_path,
        script_name=of.script_path and os.path.basename(of.script_path),
        **_script(blobs[of.script]) if of.script else {},
    )


def _script(data: bytes) -> dict[str, Any]:
    """Latin-1 gives back the stored bytes, but a directive in UTF-8 has to be read as that."""
    try:
        return {"script": data.decode()}
    except UnicodeDecodeError:
        return {"script": data.decode("latin-1"), "script_encoding": "latin-1"}


def with_options(
    bare: Spec,
    of: Description,
    resources: Resources,
    policy: Policy,
    env: dict[str, str],
    from_script: tuple[Description, Resources, dict[str, str]] | None,
) -> Spec:
    """`from_script` is what admission makes of the bare spec. Whatever differs was an option."""
    terms = asdict(resources) | asdict(policy)
    given = {name: value for name, value in terms.items() if name in Spec.__struct_fields__}
    given |= {
        name: f"{given[name]:f}{unit}" for name, unit in _UNITS.items() if given[name] is not None
    }
    given |= {name: getattr(of, name) for name in _SCRIPTED}
    given["notice_signal"] = policy.notice_signal or "none"
    if from_script is not None:
        described, booked, own_env = from_script
        same = [name for name in _SCRIPTED if getattr(described, name) == getattr(of, name)]
        same += [name for name in _BOOKED if getattr(booked, name) == getattr(resources, name)]
        same += ["stderr"] * (of.stderr == of.stdout and described.stderr == described.stdout)
        given = {name: value for name, value in given.items() if name not in same}
        env = {name: value for name, value in env.items() if own_env.get(name) != value}
    files = {name: getattr(of, name) for name in ("inputs", "creates", "collect_to", "templated")}
    return replace(bare, env=env, labels=of.labels, **files, **given)


def as_retried(spec: Spec, asked: Retry) -> Spec:
    env = {k: escape(v, NUMBERS) for k, v in asked.env.items()} if spec.templated else asked.env
    return replace(
        spec,
        backend=asked.to or spec.backend,
        env=spec.env | env,
        base_env=asked.base_env if asked.refresh and asked.base_env is not None else spec.base_env,
    )


def moved(spec: Spec, was_remote: bool) -> Spec:
    """For a job that goes to another place, as though it had been submitted to that."""
    if not was_remote:
        return replace(spec, submit_dir=spec.cwd)
    if spec.cwd is not None:
        raise ValueError(f"it works in {spec.cwd}, which only its old backend has; submit it anew")
    # Its stored environment is empty, since a remote job gets that of its account when it is sent.
    return replace(spec, base_env=spec.base_env or None)
