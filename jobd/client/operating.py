"""The part of a client that is about the daemon and its backends."""

from collections.abc import Iterable
from typing import Any

from jobd.client import given, paging
from jobd.client.connection import quote
from jobd.client.link import Link
from jobd.client.methods import call, stream
from jobd.client.steps import Steps, Stream
from jobd.wire import management as m
from jobd.wire import views as v

Names = str | Iterable[str]


class Operating:
    _link: Link

    @call
    def status(self) -> Steps[v.Status]:
        """Returns the daemon's version and health."""
        return self._link.get("/v1/status", v.Status, revives=False)

    @call
    def health(self) -> Steps[dict[str, str]]:
        """Raises JobdError unless the daemon can store changes."""
        return self._link.get("/healthz", dict[str, str], revives=False)

    @call
    def metrics(self) -> Steps[str]:
        """Returns the metrics as Prometheus text."""
        return (yield from self._link.exchange("GET", "/metrics", revives=False)).decode()

    @call
    def openapi(self) -> Steps[dict[str, Any]]:
        return self._link.get("/v1/openapi.json", dict[str, Any])

    @call
    def backends(self) -> Steps[list[v.BackendStatus]]:
        return self._link.get("/v1/backends", list[v.BackendStatus])

    @call
    def nodes(self, backend: str) -> Steps[list[v.Node]]:
        return self._link.get(_route("backends", backend, "nodes"), list[v.Node])

    @call
    def queues(self, backend: str) -> Steps[list[v.Queue]]:
        return self._link.get(_route("backends", backend, "queues"), list[v.Queue])

    # The rest is for administrators.

    @call
    def reconnect(self, backend: str) -> Steps[v.LinkView]:
        """Has the daemon try a remote backend's link now, and returns how that stands."""
        return self._link.post(_route("backends", backend, "login"), v.LinkView, repeatable=True)

    @call
    def drain_backend(
        self,
        backend: str,
        *,
        starts: bool | None = None,
        intake: bool = False,
        queues: Names = (),
    ) -> Steps[None]:
        """Stops jobs from starting, unless only `intake` is asked for."""
        yield from self._manage(backend, "drain", m.Drain(starts, intake, _each(queues)))

    @call
    def flush_backend(
        self, backend: str, *, grace: given.Duration | None = None, dry_run: bool = False
    ) -> Steps[list[v.Result]]:
        return self._manage(backend, "flush", m.Flush(given.text(grace), dry_run=dry_run))

    @call
    def suspend_backend(self, backend: str, *, dry_run: bool = False) -> Steps[list[v.Result]]:
        return self._manage(backend, "suspend", m.Sweeping(dry_run=dry_run))

    @call
    def resume_backend(
        self, backend: str, *, queues: Names = (), dry_run: bool = False
    ) -> Steps[list[v.Result]]:
        return self._manage(backend, "resume", m.ResumeBackend(_each(queues), dry_run=dry_run))

    @call
    def run_native(
        self,
        backend: str,
        operation: str,
        *,
        hosts: Names = (),
        all_hosts: bool = False,
        queues: Names = (),
    ) -> Steps[None]:
        """Runs one of the batch system's own administrative operations."""
        request = m.Native(operation, _each(hosts), all_hosts, _each(queues))
        yield from self._manage(backend, "native", request)

    @call
    def drain_nodes(self, backend: str, nodes: Names, *, reason: str | None = None) -> Steps[None]:
        yield from self._manage(backend, "nodes/drain", m.Names(_each(nodes), reason))

    @call
    def resume_nodes(self, backend: str, nodes: Names) -> Steps[None]:
        yield from self._manage(backend, "nodes/resume", m.Names(_each(nodes)))

    @call
    def declare_dead(
        self, backend: str, nodes: Names, *, reason: str | None = None, dry_run: bool = False
    ) -> Steps[list[v.Result]]:
        """Vouches that nothing runs on these nodes, so that their jobs can be confirmed gone."""
        return self._manage(backend, "nodes/dead", m.DeadNodes(_each(nodes), reason, dry_run))

    @call
    def drain_queues(
        self, backend: str, queues: Names, *, reason: str | None = None
    ) -> Steps[None]:
        yield from self._manage(backend, "queues/drain", m.Names(_each(queues), reason))

    @call
    def resume_queues(self, backend: str, queues: Names) -> Steps[None]:
        yield from self._manage(backend, "queues/resume", m.Names(_each(queues)))

    @call
    def favor_user(self, user: str, *, off: bool = False) -> Steps[None]:
        yield from self._link.post(_route("users", user, "favor"), v.Results, m.FavorUser(off))

    @call
    def hooks(self) -> Steps[list[v.HookView]]:
        return self._link.get("/v1/hooks", list[v.HookView])

    @call
    def import_hook(
        self,
        name: str,
        source: str,
        *,
        event: m.HookEvent,
        order: int = 1,
        timeout: given.Duration = "30s",
    ) -> Steps[list[v.HookView]]:
        hook = m.ImportHook(event, source, order, given.text(timeout))
        return self._link.post(_route("hooks", name, "import"), list[v.HookView], hook)

    @call
    def enable_hook(self, name: str) -> Steps[list[v.HookView]]:
        return self._link.post(_route("hooks", name, "enable"), list[v.HookView])

    @call
    def disable_hook(self, name: str) -> Steps[list[v.HookView]]:
        return self._link.post(_route("hooks", name, "disable"), list[v.HookView])

    @call
    def delete_hook(self, name: str) -> Steps[list[v.HookView]]:
        return self._link.post(_route("hooks", name, "delete"), list[v.HookView])

    @stream
    def audit(self, *, after: int = 0, follow: bool = False) -> Stream[v.EventView]:
        """Yields the management events after that number."""
        return paging.events(self._link, "/v1/audit", {}, after, follow)

    @call
    def reload(self) -> Steps[list[m.ManagementEvent]]:
        """Rereads the configuration, and says what changed."""
        return self._link.post("/v1/reload", list[m.ManagementEvent], revives=False)

    @call
    def backup(self) -> Steps[bytes]:
        """Returns a copy of the database."""
        return self._link.exchange("POST", "/v1/backup", repeatable=True)

    @call
    def stop(self) -> Steps[v.Status]:
        """Tells the daemon to stop. Its jobs run on."""
        return self._link.stop(v.Status)

    def _manage(self, backend: str, action: str, body: m.Request) -> Steps[list[v.Result]]:
        route = _route("backends", backend, action)
        return (yield from self._link.post(route, v.Results, body)).results


def _each(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _route(kind: str, name: str, action: str) -> str:
    return f"/v1/{kind}/{quote(name)}/{action}"
