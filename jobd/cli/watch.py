"""`jobd list --watch`. It fetches the jobs that fit on the screen, and only counts the others."""

import os
import signal
import time
from collections.abc import Sequence
from itertools import islice
from typing import NoReturn

from jobd.cli.columns import DEFAULT, Column, Order, bar, in_order, progress, tabulate
from jobd.cli.connect import connect
from jobd.cli.output import as_cells
from jobd.cli.terminal import Screen
from jobd.client import paging
from jobd.client.connection import Json
from jobd.client.retrying import is_temporary
from jobd.client.steps import iterate
from jobd.wire.errors import JobdError
from jobd.wire.states import ON_A_NODE, State

# Where not all jobs fit, the earlier groups get the room.
_GROUPS = (
    ON_A_NODE,
    (State.BLOCKED, State.ABANDONED, State.FAILED),
    (State.SUBMITTING, State.QUEUED),
    (State.WAITING, State.HELD),
    (State.SUCCEEDED, State.CANCELLED),
)
_REDRAW_SECONDS = 0.5
_REST_FACTOR = 10  # A watcher rests this many times as long as a count took, to spare the daemon.
_MOST_SORTED = 1000
_WIDE = 100


def watch(select: Json, columns: Sequence[Column], order: Order) -> NoReturn:
    if columns is DEFAULT and os.get_terminal_size().columns < _WIDE:  # Leave room for reasons.
        columns = [each for each in columns if each.heading not in ("BACKEND", "ATTRS")]
    columns = [c._replace(text=bar) if c.value is progress else c for c in columns]
    screen, sample = Screen(), _Sample(select)
    sample.refresh(screen.room())  # A mistake, or no daemon at all, is an error like any other.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The screen must be put back.
    try:
        while True:
            trouble, began = None, time.monotonic()
            try:
                sample.refresh(_MOST_SORTED if order else screen.room())
            except JobdError as error:
                if not is_temporary(error):
                    raise
                trouble = f"out of date, and still trying: {error.message}"
            took = time.monotonic() - began
            jobs = islice(in_order(sample.jobs, order, lambda job: job), screen.room())
            headings, rows = tabulate(jobs, columns, ())
            screen.show(sample.counts, as_cells(headings), [*map(as_cells, rows)], trouble)
            time.sleep(min(max(_REDRAW_SECONDS, 4 * took), 2))
    finally:
        screen.close()


class _Sample:
    """How many jobs are in each state, and the first few."""

    def __init__(self, select: Json) -> None:
        self._daemon = connect()
        self._select = select
        self._counted_through: int | None = None
        self._count_again_at = 0.0
        self.counts: dict[str, int] = {}
        self.jobs: list[Json] = []

    def refresh(self, wanted: int) -> None:
        self._count()
        # Jobs are kept by id, since a job that moves between two questions is in both answers.
        jobs: dict[int, Json] = {}
        for group in _GROUPS:
            states = [state for state in group if state in self._select.get("state", group)]
            # A search that finds nothing reads every job. But the counts may be a little old.
            likely = State.RUNNING in states or any(state in self.counts for state in states)
            if likely and (room := wanted - len(jobs)):
                select, page_size = self._select | {"state": states}, min(room, _MOST_SORTED)
                found = iterate(paging.jobs(self._daemon.link, select, page_size=page_size))
                jobs |= {job["id"]: job for job in islice(found, room)}
        self.jobs = list(jobs.values())

    def _count(self) -> None:
        """Counting reads every job, so it is done only after a change."""
        last_event = self._daemon.get("/v1/status")["last_event"]
        drifts = "since" in self._select or "until" in self._select
        began = time.monotonic()
        if (drifts or last_event != self._counted_through) and began >= self._count_again_at:
            self.counts = self._daemon.progress(self._select)["counts"]
            self._counted_through = last_event
            self._count_again_at = began + min(_REST_FACTOR * (time.monotonic() - began), 10)
