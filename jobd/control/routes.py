"""The one table of routes: what each does, and who may call it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from jobd.control import (
    admin,
    backends,
    batches,
    changes,
    files,
    health,
    jobs,
    openapi,
    outputs,
    submitting,
    totals,
    uploads,
    usage,
)
from jobd.control.calls import (
    ActivityQuery,
    BatchesQuery,
    BrowseQuery,
    Call,
    EventsQuery,
    JobsQuery,
    LogsQuery,
    ManyLogsQuery,
    PageQuery,
    SearchQuery,
    UsageQuery,
)
from jobd.control.service import Service
from jobd.drivers.contract import Task
from jobd.supervisor.common.requests import Order
from jobd.wire import listings, spec
from jobd.wire import management as m
from jobd.wire import views as v
from jobd.wire.management import Cmd, ObjType

Handler = Callable[[Service, Call], Awaitable[object]]


class Audit(NamedTuple):
    operation: str
    cmd: Cmd
    objtype: ObjType


class Route(NamedTuple):
    handler: Handler
    shape: openapi.Shape
    admin_only: bool = False  # Any other route shows and changes only the caller's own jobs.
    audit: Audit | None = None  # Set for a management operation.


def _users(handler: Handler, summary: str, *gives: Any, **types: Any) -> Route:
    return Route(handler, openapi.Shape(summary, gives=gives, **types))


def _admins(handler: Handler, summary: str, *gives: Any, **types: Any) -> Route:
    return _users(handler, summary, *gives, **types)._replace(admin_only=True)


def _managed(
    handler: Handler,
    operation: str,
    objtype: ObjType,
    takes: Any = m.Request,
    gives: Any = v.Results,
    cmd: Cmd = Cmd.SET,
) -> Route:
    shape = openapi.Shape(operation.capitalize(), takes, gives=(gives,) if gives else ())
    return Route(handler, shape, True, Audit(operation, cmd, objtype))


def _job_routes() -> dict[str, Route]:
    routes = {}
    for name, kind in spec.OPERATIONS.items():
        admin_only = name in ("system-hold", "system-release", "favor", "start")
        audit = Audit(name, Cmd.SET, ObjType.JOB) if admin_only or name == "abandon" else None
        for path, what, gives in (
            ("/v1/jobs", "the selected jobs", v.Results),
            ("/v1/jobs/{id}", "a job", v.JobView),
        ):
            shape = openapi.Shape(f"{name.capitalize()} {what}", kind, gives=(gives,))
            routes[f"POST {path}/{name}"] = Route(
                partial(changes.change, kind), shape, admin_only, audit
            )
    return routes


async def _get_openapi(service: Service, call: Call) -> object:
    return openapi.document({name: route.shape for name, route in ROUTES.items()})


_BACKEND, _HOOK, _HOOKS = "/v1/backends/{name}", "/v1/hooks/{name}", list[v.HookView]
_BACKEND_ORDERS: dict[str, type[Order]] = {
    "drain": m.Drain, "flush": m.Flush, "suspend": m.Sweeping, "resume": m.ResumeBackend,
}  # fmt: skip

# fmt: off
ROUTES = {
    "POST /v1/jobs": _users(
        submitting.post_jobs, "Submit, and get the jobs", v.JobView, list[v.JobView], list[v.Plan],
        takes=spec.Spec | list[spec.Spec]),
    "POST /v1/batches": _users(
        submitting.post_batch, "Submit, and get the ids", v.Receipt, takes=spec.Batch),
    "GET /v1/batches": _users(
        batches.get_batches, "Sum up submissions", v.BatchPage, query=BatchesQuery),
    "GET /v1/jobs": _users(jobs.get_jobs, "List jobs", v.JobPage, query=BrowseQuery),
    "GET /v1/jobs/{id}": _users(jobs.get_job, "Show a job", v.JobView),
    "GET /v1/jobs/{id}/attempts": _users(jobs.get_attempts, "Its attempts", list[v.AttemptView]),
    "GET /v1/jobs/{id}/native": _users(jobs.get_native, "Its native fields", v.NativeView),
    "GET /v1/jobs/{id}/events": _users(
        jobs.get_events, "Its history", v.EventPage, query=EventsQuery),
    "GET /v1/jobs/{id}/logs": _users(outputs.get_logs, "Its output", query=LogsQuery),
    "POST /v1/jobs/{id}/files": _users(
        files.list_files, "List its files", listings.Listing, takes=listings.ListFiles),
    "POST /v1/jobs/{id}/files/read": _users(
        files.read_files, "Read its files", takes=listings.ReadFiles),
    "GET /v1/host": _users(uploads.get_host, "The daemon's host", listings.HostView),
    "POST /v1/host/files": _users(
        uploads.post_host_files, "Versions of files there", list[str | None],
        takes=listings.HostFiles),
    "POST /v1/uploads": _users(
        uploads.begin, "Look uploads up", list[listings.UploadView], takes=listings.Uploads),
    "POST /v1/uploads/write": _users(
        uploads.write, "Send pieces of uploads", takes=listings.WriteUploads),
    "POST /v1/uploads/finish": _users(uploads.finish, "Verify uploads", takes=listings.Uploads),
    "POST /v1/jobs/wait": _users(jobs.wait, "Wait for jobs to end", v.WaitResult, takes=spec.Wait),
    **_job_routes(),
    "GET /v1/logs": _users(
        outputs.get_many_logs, "Many jobs' output", v.LogPage, query=ManyLogsQuery),
    "GET /v1/failures": _users(
        outputs.get_failures, "Failed jobs' last errors", v.FailurePage, query=JobsQuery),
    "GET /v1/counts": _users(totals.get_counts, "Count jobs", v.Counts, query=SearchQuery),
    "GET /v1/causes": _users(
        totals.get_causes, "Group failed jobs", list[v.CauseView], query=SearchQuery),
    "GET /v1/activity": _users(
        totals.get_activity, "Count jobs over time", v.Activity, query=ActivityQuery),
    "GET /v1/events": _users(jobs.get_events, "The event log", v.EventPage, query=EventsQuery),
    "GET /v1/usage": _users(usage.get_usage, "Sum up usage", list[v.UsageRow], query=UsageQuery),

    "GET /v1/backends": _users(backends.get_backends, "List backends", list[v.BackendStatus]),
    f"GET {_BACKEND}/nodes": _users(backends.get_nodes, "List nodes", list[v.Node]),
    f"GET {_BACKEND}/queues": _users(backends.get_queues, "List queues", list[v.Queue]),
    **{
        f"POST {_BACKEND}/{verb}": _managed(
            partial(backends.order, kind), f"backend {verb}", ObjType.BACKEND, kind)
        for verb, kind in _BACKEND_ORDERS.items()
    },
    f"POST {_BACKEND}/login": _admins(health.post_login, "Try its link now", v.LinkView),
    f"POST {_BACKEND}/native": _managed(
        backends.native, "backend native", ObjType.BACKEND, m.Native),
    **{
        f"POST {_BACKEND}/{noun}s/{verb}": _managed(
            partial(backends.pass_on, Task(f"{verb}-{noun}")), f"{noun} {verb}", objtype, m.Names)
        for noun, objtype in (("node", ObjType.NODE), ("queue", ObjType.QUEUE))
        for verb in ("drain", "resume")
    },
    f"POST {_BACKEND}/nodes/dead": _managed(
        backends.declare_dead, "node dead", ObjType.NODE, m.DeadNodes),
    "POST /v1/users/{name}/favor": _managed(
        backends.favor_user, "user favor", ObjType.USER, m.FavorUser),

    "GET /v1/hooks": _admins(admin.get_hooks, "List hooks", _HOOKS),
    f"POST {_HOOK}/import": _managed(
        admin.import_hook, "hook import", ObjType.HOOK, m.ImportHook, _HOOKS, Cmd.IMPORT),
    f"POST {_HOOK}/enable": _managed(
        partial(admin.switch_hook, True), "hook enable", ObjType.HOOK, gives=_HOOKS),
    f"POST {_HOOK}/disable": _managed(
        partial(admin.switch_hook, False), "hook disable", ObjType.HOOK, gives=_HOOKS),
    f"POST {_HOOK}/delete": _managed(
        admin.delete_hook, "hook delete", ObjType.HOOK, gives=_HOOKS, cmd=Cmd.DELETE),
    "GET /v1/audit": _admins(jobs.get_audit, "The audit trail", v.EventPage, query=PageQuery),
    "POST /v1/reload": _managed(
        admin.reload, "reload", ObjType.SERVER, gives=list[m.ManagementEvent]),
    "POST /v1/backup": _managed(admin.backup, "backup", ObjType.SERVER, gives=None, cmd=Cmd.EXPORT),
    "POST /v1/stop": _managed(health.post_stop, "stop", ObjType.SERVER, gives=v.Status),

    "GET /v1/status": _users(health.get_status, "Version and health", v.Status),
    "GET /v1/openapi.json": _users(_get_openapi, "This description", dict[str, Any]),
    "GET /healthz": _users(health.get_health, "Whether it can store", dict[str, str]),
    "GET /metrics": _users(health.get_metrics, "Prometheus metrics"),
}
# fmt: on

# All that the TCP listener serves. Nobody there has an identity.
PUBLIC = {"/metrics": health.metrics_response, "/healthz": health.health_response}
