"""The Prometheus metrics. Gauges are worked out at each scrape, so none can go stale."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobd.wire.states import State
from jobd.wire.views import BackendStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._recorded: dict[str, Counter | Histogram] = {}
        self._histogram(
            "cancel_confirmation_seconds",
            "From a cancel being stored until the job is confirmed gone.",
            (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
        )
        self._counter("workdirs_removed", "Working directories deleted.")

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

    def show_backends(self, statuses: Callable[[], Sequence[BackendStatus]]) -> None:
        self._registry.register(_Gauges(statuses))

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _Gauges(Collector):
    def __init__(self, statuses: Callable[[], Sequence[BackendStatus]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        statuses = self._statuses()
        jobs = GaugeMetricFamily("jobd_jobs", "Stored jobs.", labels=["backend", "state"])
        for status in statuses:
            for state in State:
                jobs.add_metric([status.name, state], status.jobs.get(state, 0))
        yield jobs
        for name, field, text in (
            ("backend_up", "up", "Whether the last listing succeeded."),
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
