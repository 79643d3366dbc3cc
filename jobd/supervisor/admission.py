"""Checking specs and choosing their backends. No I/O: a refusal has stored nothing."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from jobd.drivers.contract import Driver, DriverError, ScriptWishes, Vetting
from jobd.host.users import login_environment
from jobd.jobdirs.layout import workdirs_named
from jobd.state.job import Description
from jobd.supervisor.launches import OWN_VARIABLES
from jobd.supervisor.requests import Add, Admitted, Caller
from jobd.supervisor.scripts import Script, read_script
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.spec import Resources, Spec
from jobd.wire.units import MAX_ARRAY_SIZE, parse_array, parse_duration, parse_size

T = TypeVar("T")

_MAX_STRING = 128 * 1024 - 1  # What the kernel takes as one argument or variable.
_NO_WISHES = ScriptWishes()
_encode = msgspec.json.Encoder(order="deterministic").encode


class Admission:
    """Gathers one request's specs into an `Add`."""

    def __init__(self, caller: Caller, drivers: Mapping[str, Driver], default: str | None) -> None:
        self._drivers = drivers
        self._default = default
        self._specs: list[Admitted] = []
        self.request = Add(caller, self._specs, {}, {})
        self.notices: dict[str, None] = {}
        self._jobs = 0
        self._resources: dict[Resources, Resources] = {}
        self._last_base: tuple[dict[str, str] | None, str] | None = None

    async def admit(self, spec: Spec) -> None:
        try:
            self._specs.append(await self._admit(spec))
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None
        self._jobs += len(self._specs[-1].indices)
        if self._jobs > MAX_ARRAY_SIZE:
            raise JobdError(Code.TOO_LARGE, f"a request may make at most {MAX_ARRAY_SIZE:,} jobs")

    async def _admit(self, spec: Spec) -> Admitted:
        _check(spec)
        script = read_script(spec.script, spec.script_encoding) if spec.script is not None else None
        backend, resources, wishes = await self._route(spec, _resources(spec), script)
        self.notices |= dict.fromkeys((*(script.notices if script else ()), *wishes.notices))
        array = spec.array if spec.array is not None else wishes.array
        indices, limit = _field("array", parse_array, array) if array is not None else (None, None)
        cwd = None if spec.scratch else spec.cwd
        if wishes.cwd is not None and not spec.scratch:
            cwd = os.path.join(cwd or "", wishes.cwd)
            if not os.path.isabs(cwd):
                raise ValueError(f"the script's directory {wishes.cwd!r} needs a cwd to start from")
        env = wishes.env | spec.env
        _check_variables("script", wishes.env)
        description = Description(
            name=spec.name or wishes.name or ("script" if script else _base_name(spec.command[0])),
            command=spec.command or wishes.arguments,
            interpreter=wishes.interpreter or (script.interpreter if script else ()),
            cwd=cwd,
            stdout=spec.stdout or wishes.stdout,
            stderr=spec.stderr or wishes.stderr,
            append=wishes.append and not spec.stdout,
            inputs=spec.inputs,
            labels=spec.labels,
            script=self._blob(script.data) if script else None,
            base_env=self._base_env(spec.base_env),
            env=self._blob(_encode(env)) if env else None,
        )
        body = _encode(description)
        digest = self._digest(body)
        self.request.descriptions[digest] = body.decode()
        return Admitted(
            backend=backend,
            description=digest,
            resources=self._resources.setdefault(resources, resources),
            priority=spec.priority,
            keep=spec.keep,
            indices=indices or (None,),
            limit=limit,
            key=spec.key,
            fingerprint=self._digest(_encode(replace(spec, base_env=None))) if spec.key else "",
            uses=frozenset(workdirs_named(" ".join([body.decode(), *env.values()]))),
        )

    async def _route(
        self, spec: Spec, resources: Resources, script: Script | None
    ) -> tuple[str, Resources, ScriptWishes]:
        """The first backend that can run the job. If none can, the error has each one's reason."""
        if spec.backend is not None and spec.backend not in self._drivers:
            hint = (
                suggestion(spec.backend, self._drivers) or f"; there is {', '.join(self._drivers)}"
            )
            raise ValueError(f"backend: there is no backend {spec.backend!r}{hint}")
        dialect = script.dialect if script else None
        chosen = spec.backend or self._default
        names = [chosen] if chosen else []
        if spec.backend is None and (dialect or not chosen):
            names += [name for name in self._drivers if name != chosen]
        reasons, fallbacks = [], []
        for name in names:
            try:
                vetting = await self._drivers[name].vet(resources, script.text if script else None)
            except ValueError as error:
                raise ValueError(f"script: {error}") from None
            except DriverError as error:
                vetting = Vetting(str(error))
            wishes = vetting.wishes
            if dialect and wishes is None:
                if spec.backend is None:
                    reasons.append(f"{name}: it does not read {dialect} lines; choose it by name"
                                   " (--backend) to run the script without them")  # fmt: skip
                    continue
                self.notices[f"backend {name} ignores the script's {dialect} lines"] = None
            if vetting.objection is None:
                wishes = wishes or _NO_WISHES
                choice = name, replace(resources, directives=wishes.directives), wishes
                if not vetting.provisional:
                    return choice
                fallbacks.append(choice)
            reasons.append(f"{name}: {vetting.objection}")
        if fallbacks:
            return fallbacks[0]
        raise JobdError(Code.REFUSED, f"no backend can run this job. {'; '.join(reasons)}")

    def _base_env(self, given: dict[str, str] | None) -> str:
        # A request's specs nearly always share one, and comparing is far cheaper than hashing.
        if self._last_base is None or self._last_base[0] != given:
            if given is None:
                variables = login_environment(self.request.caller.uid)
            else:
                _check_variables("base_env", given)
                variables = {k: v for k, v in given.items() if k not in OWN_VARIABLES}
            self._last_base = given, self._blob(_encode(variables))
        return self._last_base[1]

    def _blob(self, data: bytes) -> str:
        digest = self._digest(data)
        self.request.blobs[digest] = data
        return digest

    def _digest(self, data: bytes) -> str:
        owner = str(self.request.caller.uid).encode()
        return hashlib.blake2b(data, digest_size=16, person=owner).hexdigest()


def _resources(spec: Spec) -> Resources:
    memory = _field("memory", parse_size, spec.memory) if spec.memory is not None else None
    limit = (
        None if spec.time_limit is None else _field("time_limit", parse_duration, spec.time_limit)
    )
    for name, value in (("memory", memory), ("time_limit", limit)):
        if value == 0:
            raise ValueError(f"{name}: must be more than zero; leave it out to ask for no amount")
    return Resources(
        spec.cpus, memory, spec.gpus, spec.nodes, limit, spec.queue, spec.account, spec.native
    )


def _check(spec: Spec) -> None:
    if spec.script is None and not (spec.command and spec.command[0]):
        raise ValueError("a job needs a command or a script")
    _check_strings("command", spec.command)
    _check_variables("env", spec.env)
    if reserved := sorted(OWN_VARIABLES & spec.env.keys()):
        raise ValueError(f"env: jobd sets {reserved[0]} itself")
    for name in ("name", "cwd", "stdout", "stderr", "key"):
        _check_strings(name, [getattr(spec, name) or ""])
    _check_strings("inputs", spec.inputs)
    for name, path in (("cwd", spec.cwd), *(("inputs", path) for path in spec.inputs)):
        if path is not None and not os.path.isabs(path):
            raise ValueError(f"{name}: {path!r} must be an absolute path")
    copies = [_base_name(path) for path in spec.inputs]
    if len(set(copies)) < len(copies):
        twice = next(name for name in copies if copies.count(name) > 1)
        raise ValueError(f"inputs: two of them would be copied to {twice!r}")


def _check_variables(field: str, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not re.fullmatch(r"[^=\0]+", name):
            raise ValueError(f"{field}: {name!r} cannot be the name of a variable")
        _check_strings(f"{field}.{name}", [f"{name}={value}"])


def _check_strings(field: str, strings: Iterable[str]) -> None:
    for text in strings:
        if "\0" in text:
            raise ValueError(f"{field}: a NUL character cannot be passed to a program")
        if len(text) > _MAX_STRING // 4 and len(text.encode()) > _MAX_STRING:
            raise ValueError(f"{field}: a value is longer than the system's limit of 128 KiB")


def _field(name: str, parse: Callable[[str], T], value: object) -> T:
    try:
        return parse(str(value))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _base_name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))[:1024] or path
