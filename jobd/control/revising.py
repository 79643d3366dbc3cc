"""A retry with another script, environment or backend, and the warning for one without."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.json import decode, encode
from msgspec.structs import replace

from jobd.admission import again
from jobd.admission.request import Admission
from jobd.admission.scripts import MAX_SCRIPT, read_script
from jobd.control.service import Service, unavailable
from jobd.control.submitting import new_admission, through_hooks
from jobd.control.viewer import description_from
from jobd.host.agents import AgentError
from jobd.jobdirs import inputs
from jobd.jobdirs.records import Trouble
from jobd.jobdirs.results import Traces, what_changed
from jobd.state import deeds, reads, writes
from jobd.state.deeds import Stored
from jobd.state.job import Caller, Description
from jobd.state.sql import Write
from jobd.supervisor.common.requests import Admitted, Proposal
from jobd.wire.errors import Code, JobdError
from jobd.wire.placeholders import with_numbers
from jobd.wire.spec import Retry, Spec
from jobd.wire.terms import Resources
from jobd.wire.text import script_fields
from jobd.wire.views import ErrorView

_PATIENCE = 5.0  # For reading a script's file.
_MOST_COMPARED = 20
_PAGE = 1000


def revises(asked: Retry) -> bool:
    return bool(asked.refresh or asked.env or asked.to)


class Revisions:
    """One request's. Alike jobs, such as those of an array, pass admission once."""

    def __init__(self, service: Service, caller: Caller, asked: Retry) -> None:
        self._service = service
        self._caller = caller
        self._asked = asked
        self.notices: dict[str, None] = {}
        self._blobs: dict[str, bytes] = {}
        self._descriptions: dict[str, str] = {}
        self._scripts: dict[tuple[int, str], dict[str, Any]] = {}

    def writes(self) -> list[Write]:
        return [writes.blobs(self._blobs), writes.descriptions(self._descriptions)]

    async def of(self, proposals: Sequence[Proposal]) -> dict[int, Admitted | ErrorView]:
        found: dict[int, Admitted | ErrorView] = {}
        alike: dict[tuple[Stored, Resources | None], Admitted | JobdError] = {}
        for start in range(0, len(proposals), _PAGE):
            ids = [each.job for each in proposals[start : start + _PAGE]]
            stored = await self._service.store.read(deeds.stored(ids))
            content = await self._service.store.read(reads.content(ids))
            for job, _, resources, _ in proposals[start : start + _PAGE]:
                if (key := (stored[job], resources)) not in alike:
                    try:
                        alike[key] = await self._revise(stored[job], resources, content, job)
                    except JobdError as refusal:
                        alike[key] = refusal
                if isinstance(answer := alike[key], JobdError):
                    found[job] = ErrorView(answer.code, f"job {job}: {answer.message}")
                else:
                    found[job] = answer
        return found

    async def _revise(
        self, job: Stored, resources: Resources | None, content: reads.Content, number: int
    ) -> Admitted:
        asked, of = self._asked, content.jobs[number].description
        if job.owner != self._caller.uid and (asked.refresh or asked.env):
            raise JobdError(Code.FORBIDDEN, "only its owner may change its script or environment")
        is_own = job.owner == self._caller.uid
        owner = self._caller if is_own else Caller(job.owner, job.gid, job.user, False, job.uid)
        bare = again.bare_spec(of, content.blobs, job.backend)
        has_directives = job.resources.scripted or of.sbatch is not None
        from_script = await self._read_again(owner, bare) if has_directives else None
        if from_script and from_script[0].cwd != of.cwd:
            raise JobdError(Code.REFUSED, "its script changes its directory; submit it anew")
        env = decode(content.blobs[of.env]) if of.env else {}
        spec = again.with_options(
            bare, of, resources or job.resources, job.policy, env, from_script
        )
        spec = replace(
            again.as_retried(spec, asked),
            application=job.application,
            priority=job.priority,
            for_user=job.user if job.user != owner.name else None,
            **self._native_terms(job, spec),
            **await self._script_now(job.uid, of) if asked.refresh and of.script else {},
        )
        if self._service.places.of_backend(asked.to or job.backend).name != job.place:
            spec = self._moved(job, spec)
        admission = new_admission(self._service, owner)
        [changed] = await through_hooks(self._service, owner, [spec], 0)
        await admission.admit(changed, spec)
        [admitted], request = admission.specs, admission.request
        if (admitted.indices[0] is None) != (of.array is None):
            raise JobdError(Code.REFUSED, "its script now asks for an array; submit it anew")
        # It stays one job of the array that it was, whose size its script may rely on.
        described = replace(
            description_from(request.descriptions[admitted.description]), array=of.array
        )
        digest = admission.digest(body := encode(described))
        self._descriptions[digest] = body.decode()
        self._blobs |= request.blobs
        self.notices |= admission.notices
        unchanged = described.script == of.script and not asked.env
        return replace(admitted, description=digest, deed=job.deed if unchanged else admitted.deed)

    def _moved(self, job: Stored, spec: Spec) -> Spec:
        try:
            spec = again.moved(spec, was_remote=job.place is not None)
        except ValueError as error:
            raise JobdError(Code.REFUSED, str(error)) from None
        old = f"on {job.place}" if job.place else "on this machine"
        self.notices[
            f"its working directory {old} is left behind, and jobd will not remove that; it starts"
            " with only its inputs, unless an earlier move left a directory where it now goes"
        ] = None
        return spec

    async def _read_again(
        self, owner: Caller, bare: Spec
    ) -> tuple[Description, Resources, dict[str, str]] | None:
        """None if its backend is no longer there to say what its directives mean."""
        admission = Admission(owner, self._service.config, dict(self._service.drivers), {})
        with suppress(JobdError):
            await admission.admit(bare, bare)
            [admitted], request = admission.specs, admission.request
            of = description_from(request.descriptions[admitted.description])
            return of, admitted.resources, decode(request.blobs[of.env]) if of.env else {}
        return None

    def _native_terms(self, job: Stored, spec: Spec) -> dict[str, Any]:
        """Those that are dropped, since the job moves to another kind of batch system."""
        drivers, asked = self._service.drivers, self._asked
        old, new = drivers.get(job.backend), drivers.get(asked.to or job.backend)
        if old and new and old.settings.driver == new.settings.driver:
            return {}
        had = (name for name in again.NATIVE if getattr(spec, name))
        if dropped := [name for name in had if not getattr(asked, name, None)]:
            self.notices[f"left behind on {job.backend}: its {', '.join(dropped)}"] = None
        return {name: again.NATIVE[name] for name in dropped}

    async def _script_now(self, uid: int, of: Description) -> dict[str, Any]:
        if (path := of.script_path) is None:
            self.notices["a script that did not come from a known file stays as it was"] = None
            return {}
        if (uid, path) not in self._scripts:
            fields = await _read(self._service, uid, path)
            self._scripts[uid, path] = {"script_encoding": "utf-8"} | fields
        return self._scripts[uid, path]


async def _read(service: Service, uid: int, path: str) -> dict[str, str]:
    call = service.here.agents.call
    with unavailable(f"cannot read {path}"):
        data = await call(uid, _PATIENCE, inputs.read_file, path, 4 * MAX_SCRIPT)
    if isinstance(data, Trouble):
        raise JobdError(Code.REFUSED, data.message)
    try:
        return script_fields(data)
    except ValueError as error:
        raise JobdError(Code.INVALID, f"{path} {error}") from None


async def warnings(service: Service, jobs: list[int]) -> list[str]:
    """For the jobs that will run with an old copy of their script or their inputs."""
    return [*await _changed_scripts(service, jobs), *await _changed_inputs(service, jobs)]


async def _changed_inputs(service: Service, jobs: list[int]) -> list[str]:
    for job, uid, index, body, was in await service.store.read(
        deeds.with_inputs(jobs, _MOST_COMPARED)
    ):
        paths = tuple(with_numbers(each, job, 1, index) for each in description_from(body).inputs)
        try:
            [why] = await service.here.agents.call(
                uid, _PATIENCE, what_changed, [Traces(paths, was, [])]
            )
        except AgentError:
            break
        if why:
            return [f"job {job} keeps its old copy, though {why}; `jobd retry --refresh` copies it"]
    return []


async def _changed_scripts(service: Service, jobs: list[int]) -> list[str]:
    notices: dict[str, None] = {}
    for uid, path, copy in await service.store.read(deeds.scripts(jobs, _MOST_COMPARED)):
        with suppress(JobdError, ValueError):
            fields = await _read(service, uid, path)
            encoding = fields.get("script_encoding", "utf-8")
            if read_script(fields["script"], encoding, ()).data != copy:
                how = "this runs the old copy; `jobd retry --refresh` runs the new one"
                notices[f"{path} has changed since it was submitted, and {how}"] = None
    return list(notices)
