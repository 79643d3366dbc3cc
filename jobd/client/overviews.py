"""The part of a client that looks over many jobs at once."""

from typing import Literal

from jobd.client import paging
from jobd.client.link import Link
from jobd.client.methods import call, stream
from jobd.client.steps import Any, Steps, Stream, T
from jobd.client.typed import Which, selector
from jobd.wire import views as v
from jobd.wire.limits import LOG_PART


class Overviews:
    _link: Link

    @stream
    def batches(self, which: Which | None = None, *, live: bool = False) -> Stream[v.BatchView]:
        """Yields a summary of each submission. With `live`, only of those not yet over."""
        return self._items("batches", v.BatchPage, which, live=str(live).lower())

    @stream
    def failures(self, which: Which | None = None) -> Stream[v.FailureView]:
        """Yields each failed job, with the last line of its standard error."""
        return self._items("failures", v.FailurePage, which)

    @stream
    def tails(
        self, which: Which, stream: Literal["stdout", "stderr"] = "stdout", *, lines: int = 10
    ) -> Stream[v.LogPart]:
        """Yields the last lines of each job's output, up to 8 KiB."""
        return self._items("logs", v.LogPage, which, stream=stream, tail=lines, within=LOG_PART)

    @call
    def counts(self, which: Which | None = None) -> Steps[v.Counts]:
        """Counts the jobs in each state."""
        return self._total("counts", v.Counts, which)

    @call
    def causes(self, which: Which | None = None) -> Steps[list[v.CauseView]]:
        """Groups the failed jobs by reason, exit code and signal, without reading their output."""
        return self._total("causes", list[v.CauseView], which)

    @call
    def activity(self, which: Which | None = None, *, seconds: int = 3600) -> Steps[v.Activity]:
        """Counts the jobs that were running and waiting over the last so many seconds."""
        return self._total("activity", v.Activity, which, seconds=seconds)

    def _total(self, name: str, kind: type[T], which: Which | None, **options: object) -> Steps[T]:
        select = selector(which)
        # No job is in batch 0, so that stands for an empty collection.
        query = {"batch": 0} if select is None else paging.query_for(select)
        return self._link.get(f"/v1/{name}", kind, query | options)

    def _items(self, name: str, kind: type, which: Which | None, **options: object) -> Stream[Any]:
        if (select := selector(which)) is not None:
            yield from paging.items(self._link, f"/v1/{name}", name, select, kind, **options)
