"""Checking a request's specs, and describing their jobs. A refusal has stored nothing."""

import glob
import hashlib
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from jobd.admission import groups, inputs, remote, results, specs
from jobd.admission.routing import Route, Router
from jobd.admission.scripts import Script, as_its_caller_reads, read_script
from jobd.admission.together import Together
from jobd.config import Config
from jobd.drivers.base import Driver
from jobd.drivers.contract import DriverError, Origin, ScriptWishes
from jobd.host.users import login_environment
from jobd.jobdirs.layout import workdirs_named
from jobd.state.job import After, Caller, Description, Files, Notification
from jobd.supervisor.common.requests import Add, Admitted
from jobd.supervisor.sending.launches import OWN_VARIABLES
from jobd.wire.decoding import suggestion
from jobd.wire.errors import Code, JobdError
from jobd.wire.limits import MAX_ARRAY_SIZE, MAX_STORED
from jobd.wire.spec import SURROUNDINGS, WORKER_LABEL, Spec
from jobd.wire.terms import Policy, Resources
from jobd.wire.units import format_ids, parse_array

_NOWHERE = Origin()
_NO_SURROUNDINGS = dict.fromkeys(SURROUNDINGS)
_FILES = ((Files.NONE, Files.RESULTS), (Files.INPUTS, Files.INPUTS | Files.RESULTS))
_encode = msgspec.json.Encoder(order="deterministic").encode


class _Terms(NamedTuple):
    """What most specs of a request have in common, and costs most to work out."""

    route: Route
    policy: Policy
    script: Script | None
    script_digest: str | None
    base_env: str | None  # In place of the caller's, if the script or the place changes that.


class _Variables(NamedTuple):
    """The caller's, which are stored only if a job gets them."""

    digest: str
    data: bytes


_what_terms_rest_on = attrgetter(
    "backend",
    "application",
    *(name for name in Resources.__struct_fields__ if name in Spec.__struct_fields__),
    *Policy.__struct_fields__,
)
_circumstances = attrgetter(*(name for name in Origin.__struct_fields__ if name != "env"))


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
        self._owner = str(caller.uid).encode()
        self._router = Router(drivers, config.default_backend, closed)
        self.specs: list[Admitted] = []
        self.request = Add(caller, self.specs, {}, {})
        self.notices: dict[str, None] = {}
        self.after_names: dict[int, tuple[str, ...]] = {}  # By the spec's position.
        self._names: set[tuple[str, str]] = set()  # Of the specs so far, each with its backend.
        self.together = Together()
        self.resumed: dict[int, Description] = {}  # The specs with `resume`, by position.
        self._has_far_paths = self._lacks_files = False
        self.jobs = 0
        self.stored = 0  # Bytes.
        self._terms: dict[object, _Terms] = {}
        self._scripts: dict[tuple[str, str], tuple[Script, str]] = {}
        self._groups: dict[str, int | None] = {}
        self._last_surroundings: tuple[object, str | None] = (None, None), None
        self._last_base: tuple[dict[str, str] | None, _Variables] | None = None

    async def admit(self, spec: Spec, asked: Spec) -> None:
        """`asked` is the spec before any hook changed it, which is what a key stands for."""
        try:
            self.specs.append(await self._admit(spec, asked))
        except ValueError as error:
            raise JobdError(Code.INVALID, str(error)) from None
        self.jobs += len(self.specs[-1].indices)
        if self.jobs > MAX_ARRAY_SIZE:
            raise JobdError(Code.TOO_LARGE, f"a request may make at most {MAX_ARRAY_SIZE:,} jobs")
        if self.stored > MAX_STORED:
            message = f"a request's specs, with their defaults, may fill {MAX_STORED >> 20} MiB"
            raise JobdError(Code.TOO_LARGE, message)

    def finish(self) -> None:
        """For what can only be worked out once all the specs are there."""
        for item, what in self.together.told_apart():
            self.specs[item] = replace(self.specs[item], deed=self._number(what))
        self.together.pair_off(self.specs)
        self.request.notifications = list(self.together.notifications.values())

    async def _admit(self, spec: Spec, asked: Spec) -> Admitted:
        specs.check(spec)
        user = self._user(spec)
        application, start = self._application(spec)
        base_env = self._base_env(spec.base_env)
        route, policy, script, script_digest, exported = await self._terms_of(spec, base_env)
        backend, resources, wishes, *_ = route
        if WORKER_LABEL in asked.labels and self._drivers[backend].capabilities.worker:
            raise JobdError(Code.REFUSED, f"a worker cannot go to {backend}, a workers backend")
        given, spec = spec, await self._as_run_on(backend, spec)
        array = spec.array if spec.array is not None else wishes.array
        indices, limit = (
            specs.field("array", parse_array, array) if array is not None else (None, None)
        )
        cwd = None if spec.scratch else spec.cwd
        if wishes.cwd is not None and not spec.scratch:
            cwd = os.path.join(cwd or "", wishes.cwd)
            if not os.path.isabs(cwd):
                raise ValueError(f"the script's directory {wishes.cwd!r} needs a cwd to start from")
        if limit and spec.max_running:
            raise ValueError("max_running: its array has a limit already; give one of them")
        env, has_directives = wishes.env | spec.env, resources.scripted or spec.sbatch is not None
        stdout = spec.stdout or wishes.stdout
        description = Description(
            name=specs.name(spec, wishes.name),
            command=specs.command(spec) or wishes.arguments,
            interpreter=wishes.interpreter or (script.interpreter if script else start),
            cwd=cwd,
            stdout=stdout,
            stderr=spec.stderr or (stdout if wishes.joined else wishes.stderr),
            append=wishes.append and (not spec.stdout or bool(wishes.stderr and not spec.stderr)),
            makes_folders=wishes.makes_folders or bool(spec.stdout or spec.stderr),
            stdin=wishes.stdin,
            notes=wishes.notes,
            inputs=spec.inputs,
            creates=spec.creates,
            collect_to=results.collected_to(spec, cwd),
            templated=spec.templated,
            script_path=spec.script_path if script else None,
            origin=(spec.cwd, spec.submit_dir) if has_directives and cwd else None,
            sbatch=spec.sbatch,
            labels=spec.labels,
            application=application,
            array=specs.array_facts(indices) if indices else None,
            script=script_digest,
            base_env=exported or self._stored(*base_env),
            env=self._blob(_encode(env)) if env else None,
            surroundings=self._surroundings(spec, wishes),
        )
        if cwd is None and not self._lacks_files and (lack := inputs.notice(spec)):
            self.notices[lack], self._lacks_files = None, True  # One row speaks for a sweep.
        self._note_names(route, description.name)
        self._note_ties(given, description, indices, base_env)
        body = _encode(description)
        digest = self.digest(body)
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
            max_running=spec.max_running,
            throttle=self._shared_throttle(spec),
            files=_FILES[bool(spec.inputs)][bool(spec.creates)],
            deed=self._deed(user, asked, description),
            key=f"{spec.for_user}/{spec.key}" if spec.key and spec.for_user else spec.key,
            fingerprint=self._fingerprint(asked) if spec.key else "",
            fields=_checksums(asked) if spec.key else None,
            uses=tuple(sorted(workdirs_named(" ".join([body.decode(), *env.values()])))),
        )

    async def _as_run_on(self, backend: str, spec: Spec) -> Spec:
        if (accounts := self._drivers[backend].context.accounts).is_remote:
            home = await remote.home_for(spec, accounts, self.request.caller.runs_as)
            spec = remote.as_run_there(spec, home)
            # One example is enough, since each row of a sweep could have a folder of its own.
            if not self._has_far_paths and (notice := remote.notice(spec, backend)):
                self.notices[notice], self._has_far_paths = None, True
        elif spec.cwd is not None:
            specs.check_absolute("cwd", spec.cwd)
        return spec

    def _note_ties(
        self, spec: Spec, description: Description, indices: list[int] | None, base_env: _Variables
    ) -> None:
        item, together = len(self.specs), self.together
        if spec.resume:
            self.resumed[item] = description
        if spec.creates:
            together.claim_results(item, description, indices or (None,))
        if spec.after_each != ():
            together.after_each.setdefault(specs.each(spec.after_each), []).append(item)
        if spec.notify is not None:
            if self.request.caller.uid != os.geteuid() and not self._config.access.allow_notify:
                why = "it would run on the daemon's host, which `allow_notify` does not permit"
                raise JobdError(Code.FORBIDDEN, f"notify: {why}")
            known = spec.notify in together.notifications
            env = {} if known else msgspec.json.decode(base_env.data)
            together.notify(item, Notification(spec.notify, spec.submit_dir or spec.cwd, env))

    def _shared_throttle(self, spec: Spec) -> int | None:
        return -self._number(spec.max_running_key.encode()) if spec.max_running_key else None

    def _deed(self, user: str, asked: Spec, description: Description) -> int:
        """Stored jobs are known by this, so what goes into it must never change."""
        directory = None if asked.scratch else asked.cwd
        what = _encode(
            (
                user, specs.command(asked), asked.templated, description.script, asked.application,
                asked.container, asked.env, directory, sorted(asked.inputs), sorted(asked.creates),
                description.collect_to,
            )
        )  # fmt: skip
        deed = self._number(what)
        before = self.together.replicate(len(self.specs), deed, (asked.stdout, asked.stderr))
        return self._number(b"%d/%d" % (deed, before)) if before else deed

    def _number(self, data: bytes) -> int:
        """A digest that SQLite can hold as an integer."""
        return int(self.digest(data), 16) >> 65

    def _note_names(self, route: Route, name: str) -> None:
        backend, awaited = route.backend, route.wishes.after_names
        for pattern in awaited:
            if any(at == backend and fnmatchcase(each, pattern) for at, each in self._names):
                raise ValueError(
                    f"script: it waits for jobs called {pattern!r}, and one is in this same"
                    " request; submit that one first"
                )
        if route.singleton:  # Those in this same request are left to the batch system.
            awaited += (glob.escape(name),)
        self.after_names |= {len(self.specs): awaited} if awaited else {}
        self._names.add((backend, name))

    def run_after(self, item: int, jobs: Iterable[int]) -> None:
        """Makes an admitted spec wait for any end of those jobs too."""
        after = self.specs[item].after or After()
        if ids := format_ids(jobs):
            any_end = f"{after.any_end},{ids}" if after.any_end else ids
            self.specs[item] = replace(self.specs[item], after=replace(after, any_end=any_end))

    async def _terms_of(self, spec: Spec, base_env: _Variables) -> _Terms:
        script, script_digest = self._script(spec)
        script = script and as_its_caller_reads(script, spec.base_env or {}, self._drivers.values())
        if script and spec.sbatch is not None:
            script = script._replace(dialect=None)  # Its lines have been read already.
        # The submit command's defaults apply only to a script with directives.
        has_directives = script and (script.dialect or spec.sbatch is not None)
        origin = _origin(spec, self.request.caller) if has_directives else _NOWHERE
        whence = script and (base_env.digest, *_circumstances(origin))
        # True would be taken for the group with the number 1.
        key = _what_terms_rest_on(spec), spec.group is True, script_digest, whence
        if (terms := self._terms.get(key)) is None:
            policy, asked = specs.policy(spec), specs.resources(spec)
            asking = partial(self._asking, spec, asked, origin)
            route = await self._router.route(spec.backend, script, asking)
            self.notices |= dict.fromkeys(route.notices)
            specs.check_variables("script", route.wishes.env)
            is_remote = self._drivers[route.backend].context.accounts.is_remote
            exported = self._exported(route.wishes, None if is_remote else base_env)
            terms = self._terms[key] = _Terms(route, policy, script, script_digest, exported)
        return terms

    async def _asking(
        self, spec: Spec, asked: Resources, origin: Origin, driver: Driver
    ) -> tuple[Resources, Origin]:
        if not (accounts := driver.context.accounts).is_remote:
            return replace(asked, group=await self._group(spec)), origin
        if why := remote.objection(spec):
            raise DriverError(why)
        if origin is _NOWHERE:
            return asked, origin
        login = await remote.login_environment(accounts, origin.uid)
        cwd = remote.directory(spec, login.get("HOME", "/"))
        return asked, replace(origin, env=login, cwd=cwd, cwd_is_chosen=True)

    def _exported(self, wishes: ScriptWishes, base_env: _Variables | None) -> str | None:
        """A remote job has no `base_env`. It gets its account's variables when it is sent."""
        if base_env and wishes.inherits and not wishes.inherited:
            return None
        specs.check_variables("script", wishes.inherited)
        given = msgspec.json.decode(base_env.data) if base_env and wishes.inherits else {}
        chosen = {k: value for k, value in wishes.inherited.items() if k not in OWN_VARIABLES}
        return self._blob(_encode(given | chosen))

    def _script(self, spec: Spec) -> tuple[Script | None, str | None]:
        """Returns it with its digest."""
        if spec.script is None:
            return None, None
        if (key := (spec.script, spec.script_encoding)) not in self._scripts:
            script = read_script(*key, self._drivers.values())
            self.notices |= dict.fromkeys(script.notices)
            self._scripts[key] = script, self._blob(script.data)
        return self._scripts[key]

    async def _group(self, spec: Spec) -> int | None:
        if (key := repr(spec.group)) not in self._groups:
            gid, notice = await groups.granted(spec.group, self.request.caller, self._config)
            self.notices |= {notice: None} if notice else {}
            self._groups[key] = gid
        return self._groups[key]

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

    def _base_env(self, given: dict[str, str] | None) -> _Variables:
        # A request's specs nearly always share one, and comparing is far cheaper than hashing.
        if self._last_base is None or self._last_base[0] != given:
            if given is None:
                variables = login_environment(self.request.caller.runs_as)
            else:
                specs.check_variables("base_env", given)
                variables = {k: v for k, v in given.items() if k not in OWN_VARIABLES}
            data = _encode(variables)
            self._last_base = given, _Variables(self.digest(data), data)
        return self._last_base[1]

    def _surroundings(self, spec: Spec, wishes: ScriptWishes) -> str | None:
        given = spec.umask if wishes.umask is None else wishes.umask, spec.limits
        if self._last_surroundings[0] != given:
            self._last_surroundings = given, self._blob(_encode(specs.surroundings(*given)))
        return self._last_surroundings[1]

    def _fingerprint(self, spec: Spec) -> str:
        return self.digest(_encode(replace(spec, **_NO_SURROUNDINGS)))

    def _blob(self, data: bytes) -> str:
        return self._stored(self.digest(data), data)

    def _stored(self, digest: str, data: bytes) -> str:
        self.stored += 0 if digest in self.request.blobs else len(data)
        self.request.blobs[digest] = data
        return digest

    def digest(self, data: bytes) -> str:
        return hashlib.blake2b(data, digest_size=16, person=self._owner).hexdigest()


def _checksums(spec: Spec) -> str:
    given = msgspec.to_builtins(replace(spec, **_NO_SURROUNDINGS))
    return _encode({name: zlib.crc32(_encode(value)) for name, value in given.items()}).decode()


def _origin(spec: Spec, caller: Caller) -> Origin:
    return Origin(
        uid=caller.runs_as,
        env=spec.base_env or {},
        cwd=None if spec.scratch else spec.cwd,
        cwd_is_chosen=spec.cwd != spec.submit_dir,
        is_array=spec.array is not None,
        script_name=spec.script_name or "",
        names_output=bool(spec.stdout or spec.stderr),
        sbatch=spec.sbatch,
    )
