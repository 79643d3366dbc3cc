"""The Prometheus metrics. Gauges are worked out at each scrape, so none can go stale."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobd.wire.management import HookEvent
from jobd.wire.states import FAILURES, Reason, State
from jobd.wire.views import BackendStatus, Restraints

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_COMMANDS = (0.01, 0.05, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300)
_WAITS = (0.1, 1, 10, 60, 300, 1800, 3600, 14400, 86400, 604800)
_ENDINGS = (
    (State.SUCCEEDED, "none"),
    (State.CANCELLED, Reason.REQUESTED),
    (State.CANCELLED, Reason.EXTERNAL),
    (State.ABANDONED, Reason.REQUESTED),
    *((State.FAILED, reason) for reason in FAILURES),
)
_WORKER_TIMES = {
    "worker_cpu_seconds": "CPUs times wall time, of workers that have ended.",
    "worker_used_cpu_seconds": "CPUs times wall time, of attempts that have ended in workers.",
}


class Readings(NamedTuple):
    backends: list[BackendStatus]
    store_up: bool
    removals_pending: int
    jobs_dir_up: bool
    failing_folders: int
    former_backends: dict[str, dict[State, int]]


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]  # They would double the series.
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._recorded: dict[str, Counter | Histogram] = {}
        self._histogram(
            "cancel_confirmation_seconds",
            "From a cancel being stored until the job is confirmed gone.",
            (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
        )
        self._counter("job_dir_inspections", "Reads of an attempt's markers.")
        self._counter("workdirs_removed", "Working directories deleted.")
        self._counter("workdir_removal_failures", "Deletions that failed or were put off.")
        self._counter("endings", "Jobs that became final.", ("backend", "state", "reason"))
        self._histogram("queue_wait_seconds", "From submission to the start.", _WAITS, ("backend",))
        for name, text in _WORKER_TIMES.items():
            self._counter(name, text, ("backend",))
        by_command = ("backend", "command")
        self._histogram("batch_command_seconds", "A batch command's time.", _COMMANDS, by_command)
        self._counter("batch_command_errors", "Those that failed or timed out.", by_command)
        self._histogram("commit_seconds", "The time to store one step's changes.", _QUICK)
        self._counter("commit_failures", "Commits that failed.")
        self._histogram("loop_lag_seconds", "How late the loop was for a timer.", _QUICK)
        self._histogram("hook_seconds", "A hook's time for one event.", _QUICK, ("event",))
        self._counter("hook_runs", "Runs of hooks.", ("event", "result"))
        for event in get_args(HookEvent):
            self._recorded["hook_seconds"].labels(event)
            for result in ("ok", "rejected", "error", "timeout"):
                self._recorded["hook_runs"].labels(event, result)

    def expect(self, backends: Iterable[str], with_workers: Iterable[str] = ()) -> None:
        """A counter that first appears at 1 shows no increase, so these start at 0."""
        for backend in backends:
            self._recorded["queue_wait_seconds"].labels(backend)
            for ending in _ENDINGS:
                self._recorded["endings"].labels(backend, *ending)
        for backend in with_workers:
            for name in _WORKER_TIMES:
                self._recorded[name].labels(backend)

    def timed(self, backend: str, command: str, seconds: float, failed: bool) -> None:
        self.record("batch_command_seconds", seconds, (backend, command))
        self.record("batch_command_errors", failed, (backend, command))

    def _counter(self, name: str, text: str, labels: Sequence[str] = ()) -> None:
        self._recorded[name] = Counter(f"jobd_{name}", text, labels, registry=self._registry)

    def _histogram(
        self, name: str, text: str, buckets: Sequence[float], labels: Sequence[str] = ()
    ) -> None:
        self._recorded[name] = Histogram(
            f"jobd_{name}", text, labels, buckets=buckets, registry=self._registry
        )

    def record(self, name: str, value: float = 1, labels: Sequence[str] = ()) -> None:
        metric = self._recorded[name].labels(*labels) if labels else self._recorded[name]
        if isinstance(metric, Histogram):
            metric.observe(value)
        else:
            metric.inc(value)

    def show(self, readings: Callable[[], Readings]) -> None:
        self._registry.register(_Gauges(readings))

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _Gauges(Collector):
    def __init__(self, readings: Callable[[], Readings]) -> None:
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        statuses, store_up, pending, jobs_dir_up, failing_folders, former = self._readings()
        yield GaugeMetricFamily("jobd_store_up", "Whether changes can be stored.", store_up)
        yield GaugeMetricFamily("jobd_workdirs_removing", "Deletions that are not done.", pending)
        yield GaugeMetricFamily("jobd_jobs_dir_up", "Whether jobs_dir can be used.", jobs_dir_up)
        yield GaugeMetricFamily(
            "jobd_user_folders_failing", "Users whose own folder cannot be used.", failing_folders
        )
        drained = GaugeMetricFamily(
            "jobd_backend_drained", "Whether it is held back.", labels=["backend"]
        )
        capped = GaugeMetricFamily(
            "jobd_backend_capped_users", "Users who have met a queue's cap.", labels=["backend"]
        )
        for status in statuses:
            drained.add_metric([status.name], status.restraints != Restraints())
            capped.add_metric([status.name], len({cap.user for cap in status.queue_caps}))
        yield drained
        yield capped
        jobs = GaugeMetricFamily("jobd_jobs", "Stored jobs.", labels=["backend", "state"])
        for backend, counts in ({each.name: each.jobs for each in statuses} | former).items():
            for state in State:
                jobs.add_metric([backend, state], counts.get(state, 0))
        yield jobs
        yield from _of_workers(statuses)
        for name, field, text in (
            ("backend_up", "up", "Whether the last listing came, and could be read."),
            ("unconfirmed_jobs", "unconfirmed", "Jobs whose end is not yet confirmed."),
            ("backend_listing_age_seconds", "listing_age_seconds", "Since the last good listing."),
            (
                "oldest_unconfirmed_seconds",
                "oldest_unconfirmed_seconds",
                "The longest that a job has ended, or been told to, without being confirmed gone.",
            ),
        ):
            gauge = GaugeMetricFamily(f"jobd_{name}", text, labels=["backend"])
            for status in statuses:
                gauge.add_metric([status.name], float(getattr(status, field)))
            yield gauge


def _of_workers(statuses: Sequence[BackendStatus]) -> Iterator[Metric]:
    views = {status.name: status.workers for status in statuses if status.workers}
    workers = GaugeMetricFamily("jobd_workers", "Live workers.", labels=["backend", "state"])
    for backend, view in views.items():
        workers.add_metric([backend, "running"], view.running)
        workers.add_metric([backend, "queued"], view.queued)
    yield workers
    for name, field, text in (
        ("workers_max", "max_workers", "The most workers that it may have."),
        ("worker_cpus", "cpus", "The CPUs of running workers."),
        ("worker_cpus_used", "cpus_used", "Those of them that jobs have."),
    ):
        gauge = GaugeMetricFamily(f"jobd_{name}", text, labels=["backend"])
        for backend, view in views.items():
            gauge.add_metric([backend], getattr(view, field))
        yield gauge
