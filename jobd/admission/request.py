"""Checking specs and choosing their backends. No I/O: a refusal has stored nothing."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from jobd.admission import specs
from jobd.admission.scripts import Script, line_at_fault, read_script
from jobd.config import Config
from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError, ScriptWishes, Vetting
from jobd.host.users import login_environment
from jobd.jobdirs.layout import workdirs_named
from jobd.state.job import Caller, Description
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.sending.launches import OWN_VARIABLES
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_ARRAY_SIZE, MAX_STORED
from jobd.wire.spec import Spec
from jobd.wire.terms import Policy, Resources
from jobd.wire.units import parse_array

_NO_WISHES = ScriptWishes()
_DRAINED = "it is drained, and takes no new jobs"
_encode = msgspec.json.Encoder(order="deterministic").encode


class _Terms(NamedTuple):
    """What most specs of a request have in common, and costs most to work out."""

    backend: str
    resources: Resources
    policy: Policy
    script: Script | None
    script_digest: str | None
    wishes: ScriptWishes


_what_terms_rest_on = attrgetter(
    "backend",
    "script",
    "script_encoding",
    *(name for name in Resources.__struct_fields__ if name in Spec.__struct_fields__),
    *Policy.__struct_fields__,
)


class Admission:
    """Gathers one request's specs into an `Add`."""

    def __init__(
        self,
        caller: Caller,
        config: Config,
        drivers: Mapping[str, Driver],
        closed: Mapping[str, Sequence[str]],
    ) -> None:
        """`closed` has each backend's queues that take no new jobs."""
        self._config = config
        self._drivers = drivers
        self._closed = closed
        self._default = config.default_backend
        self._specs: list[Admitted] = []
        self.request = Add(caller, self._specs, {}, {})
        self.notices: dict[str, None] = {}
        self.jobs = 0
        self.stored = 0  # Bytes.
        self._terms: dict[object, _Terms] = {}
        self._last_base: tuple[dict[str, str] | None, str] | None = None

    async def admit(self, spec: Spec, asked: Spec) -> None:
        """`asked` is the spec before any hook changed it, which is what a key stands for."""
        try:
            self._specs.append(await self._admit(spec, asked))
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None
        self.jobs += len(self._specs[-1].indices)
        if self.jobs > MAX_ARRAY_SIZE:
            raise JobdError(Code.TOO_LARGE, f"a request may make at most {MAX_ARRAY_SIZE:,} jobs")
        if self.stored > MAX_STORED:
            message = f"a request's specs, with their defaults, may fill {MAX_STORED >> 20} MiB"
            raise JobdError(Code.TOO_LARGE, message)

    async def _admit(self, spec: Spec, asked: Spec) -> Admitted:
        specs.check(spec)
        user = self._user(spec)
        application, start = self._application(spec)
        if (terms := self._terms.get(_what_terms_rest_on(spec))) is None:
            terms = self._terms[_what_terms_rest_on(spec)] = await self._work_out_terms(spec)
        backend, resources, policy, script, script_digest, wishes = terms
        array = spec.array if spec.array is not None else wishes.array
        indices, limit = (
            specs.field("array", parse_array, array) if array is not None else (None, None)
        )
        cwd = None if spec.scratch else spec.cwd
        if wishes.cwd is not None and not spec.scratch:
            cwd = os.path.join(cwd or "", wishes.cwd)
            if not os.path.isabs(cwd):
                raise ValueError(f"the script's directory {wishes.cwd!r} needs a cwd to start from")
        env = wishes.env | spec.env
        description = Description(
            name=spec.name or wishes.name or specs.usual_name(spec),
            command=spec.command or wishes.arguments,
            interpreter=wishes.interpreter or (script.interpreter if script else start),
            cwd=cwd,
            stdout=spec.stdout or wishes.stdout,
            stderr=spec.stderr or wishes.stderr,
            append=wishes.append and not spec.stdout,
            inputs=spec.inputs,
            labels=spec.labels,
            application=application,
            array=specs.array_facts(indices) if indices else None,
            script=script_digest,
            base_env=self._base_env(spec.base_env),
            env=self._blob(_encode(env)) if env else None,
        )
        body = _encode(description)
        digest = self._digest(body)
        self.stored += 0 if digest in self.request.descriptions else len(body)
        self.request.descriptions[digest] = body.decode()
        return Admitted(
            user=user,
            backend=backend,
            description=digest,
            resources=resources,
            policy=policy,
            application=spec.application,
            hold=spec.hold,
            after=specs.after(spec),
            priority=spec.priority,
            keep=spec.keep,
            indices=indices or (None,),
            limit=limit,
            key=f"{spec.for_user}/{spec.key}" if spec.key and spec.for_user else spec.key,
            fingerprint=self._digest(_encode(replace(asked, base_env=None))) if spec.key else "",
            uses=tuple(sorted(workdirs_named(" ".join([body.decode(), *env.values()])))),
        )

    async def _work_out_terms(self, spec: Spec) -> _Terms:
        policy = specs.policy(spec)
        script = None
        if spec.script is not None:
            script = read_script(spec.script, spec.script_encoding, self._drivers.values())
        backend, resources, wishes = await self._route(spec, specs.resources(spec), script)
        self.notices |= dict.fromkeys((*(script.notices if script else ()), *wishes.notices))
        specs.check_variables("script", wishes.env)
        digest = self._blob(script.data) if script else None
        return _Terms(backend, resources, policy, script, digest, wishes)

    def _user(self, spec: Spec) -> str:
        caller = self.request.caller
        if spec.for_user and self._config.access.run_as == "caller" and not caller.admin:
            raise JobdError(Code.FORBIDDEN, 'for_user is for a daemon with run_as = "daemon"')
        return spec.for_user or caller.name

    def _application(self, spec: Spec) -> tuple[str | None, tuple[str, ...]]:
        """Its directory, and the command that starts it."""
        if spec.application is None:
            return None, ()
        if (known := self._config.applications.get(spec.application)) is None:
            hint = suggestion(spec.application, self._config.applications)
            raise ValueError(f"application: there is none called {spec.application!r}{hint}")
        return known.dir, (known.start,)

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
            closed = self._closed.get(name, ())
            if "*" in closed or resources.queue in closed:
                reasons.append(f"{name}: {_DRAINED}")
                continue
            try:
                vetting = await self._drivers[name].vet(resources, script.text if script else None)
            except ValueError as error:
                place = await line_at_fault(self._drivers[name], script, str(error))
                raise ValueError(f"script: {place}{error}") from None
            except DriverError as error:
                vetting = Vetting(str(error))
            wishes = vetting.wishes
            if dialect and wishes is None:
                if spec.backend is None:
                    reasons.append(f"{name}: it does not read {dialect} lines; choose it by name"
                                   " (--backend) to run the script without them")  # fmt: skip
                    continue
                self.notices[f"backend {name} ignores the script's {dialect} lines"] = None
            booked = vetting.booking.added_to(resources)
            if booked.queue in closed:  # Only its driver could tell which queue the script names.
                reasons.append(f"{name}: {_DRAINED}")
                continue
            if vetting.objection is None:
                wishes = wishes or _NO_WISHES
                choice = name, replace(booked, directives=wishes.directives), wishes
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
                variables = login_environment(self.request.caller.runs_as)
            else:
                specs.check_variables("base_env", given)
                variables = {k: v for k, v in given.items() if k not in OWN_VARIABLES}
            self._last_base = given, self._blob(_encode(variables))
        return self._last_base[1]

    def _blob(self, data: bytes) -> str:
        digest = self._digest(data)
        self.stored += 0 if digest in self.request.blobs else len(data)
        self.request.blobs[digest] = data
        return digest

    def _digest(self, data: bytes) -> str:
        owner = str(self.request.caller.uid).encode()
        return hashlib.blake2b(data, digest_size=16, person=owner).hexdigest()
