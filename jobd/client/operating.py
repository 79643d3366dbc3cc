"""The part of a client that is about the daemon and its backends."""

from typing import Any
from urllib.parse import quote

from jobd.client import following
from jobd.client.link import Link
from jobd.client.steps import Steps, Stream, call, stream
from jobd.wire import management as m
from jobd.wire import views as v


class Operating:
    _link: Link

    @call
    def status(self) -> Steps[v.Status]:
        """The daemon's version and health."""
        return self._link.get("/v1/status", v.Status)

    @call
    def health(self) -> Steps[dict[str, str]]:
        """Raises JobdError unless the daemon can store changes."""
        return self._link.get("/healthz", dict[str, str])

    @call
    def metrics(self) -> Steps[str]:
        """Prometheus text."""
        return (yield from self._link.exchange("GET", "/metrics")).decode()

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
    def drain_backend(self, backend: str, how: m.Drain | None = None) -> Steps[list[v.Result]]:
        return self._manage(backend, "drain", how)

    @call
    def flush_backend(self, backend: str, how: m.Flush | None = None) -> Steps[list[v.Result]]:
        return self._manage(backend, "flush", how)

    @call
    def suspend_backend(self, backend: str) -> Steps[list[v.Result]]:
        return self._manage(backend, "suspend", None)

    @call
    def resume_backend(
        self, backend: str, how: m.ResumeBackend | None = None
    ) -> Steps[list[v.Result]]:
        return self._manage(backend, "resume", how)

    @call
    def run_native(self, backend: str, request: m.Native) -> Steps[list[v.Result]]:
        """One of the batch system's own administrative operations."""
        return self._manage(backend, "native", request)

    @call
    def drain_nodes(self, backend: str, nodes: m.Names) -> Steps[list[v.Result]]:
        return self._manage(backend, "nodes/drain", nodes)

    @call
    def resume_nodes(self, backend: str, nodes: m.Names) -> Steps[list[v.Result]]:
        return self._manage(backend, "nodes/resume", nodes)

    @call
    def declare_dead(self, backend: str, nodes: m.Names) -> Steps[list[v.Result]]:
        """Vouches that nothing runs on these nodes, so that their jobs can be confirmed gone."""
        return self._manage(backend, "nodes/dead", nodes)

    @call
    def drain_queues(self, backend: str, queues: m.Names) -> Steps[list[v.Result]]:
        return self._manage(backend, "queues/drain", queues)

    @call
    def resume_queues(self, backend: str, queues: m.Names) -> Steps[list[v.Result]]:
        return self._manage(backend, "queues/resume", queues)

    @call
    def favor_user(self, user: str, *, off: bool = False) -> Steps[list[v.Result]]:
        route = _route("users", user, "favor")
        return (yield from self._link.post(route, v.Results, m.FavorUser(off))).results

    @call
    def hooks(self) -> Steps[list[v.HookView]]:
        return self._link.get("/v1/hooks", list[v.HookView])

    @call
    def import_hook(self, name: str, hook: m.ImportHook) -> Steps[list[v.HookView]]:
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
        """The management events after that number."""
        return following.events(self._link, "/v1/audit", {}, after, follow)

    @call
    def reload(self) -> Steps[list[m.ManagementEvent]]:
        """Rereads the configuration, and says what changed."""
        return self._link.post("/v1/reload", list[m.ManagementEvent])

    @call
    def backup(self) -> Steps[bytes]:
        """A copy of the database."""
        return self._link.exchange("POST", "/v1/backup")

    @call
    def stop(self) -> Steps[v.Status]:
        """Tells the daemon to stop. Its jobs run on."""
        return self._link.post("/v1/stop", v.Status)

    def _manage(self, backend: str, action: str, body: m.Request | None) -> Steps[list[v.Result]]:
        route = _route("backends", backend, action)
        return (yield from self._link.post(route, v.Results, body)).results


def _route(kind: str, name: str, action: str) -> str:
    return f"/v1/{kind}/{quote(name, safe='')}/{action}"
