"""Waking only those who wait for events that could concern them, so that idle ones cost nothing.

After a commit, one query finds what the new events are about. This only rules listeners out: one
that is woken asks the store with its own filter, as if it had just arrived.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import anyio
from msgspec.json import decode

from jobd.state import queries
from jobd.state.sql import Row
from jobd.state.store import Store, StoreError
from jobd.supervisor.io.loop import Supervisor
from jobd.wire.spec import Selector
from jobd.wire.units import merged, parse_ids

_MOST_EVENTS = 5000  # After a larger commit, everyone looks.
_MANAGEMENT = ("management", None)
_COLUMNS = ("owner", "user", "backend", "state", "name", "labels", "queue", "account")

Topic = tuple[str, object]


class Listener:
    def __init__(self, selector: Selector | None, owner: int | None) -> None:
        """With no selector, it listens to the audit trail."""
        self.woken = anyio.Event()
        self._ids = merged(parse_ids(selector.ids)) if selector and selector.ids else None
        self._states: set[Topic] = (
            {("state", state) for state in selector.state} if selector else set()
        )
        self._required = _required_by(selector, owner) if selector else {_MANAGEMENT}

    def may_care(self, topics: set[Topic], jobs: Sequence[int]) -> bool:
        if not self._required <= topics or (self._states and self._states.isdisjoint(topics)):
            return False
        return self._ids is None or any(job in span for span in self._ids for job in jobs)


def _required_by(selector: Selector, owner: int | None) -> set[Topic]:
    name = None if re.search(r"[*?[]", selector.name or "") else selector.name
    wanted = {"owner": owner, "name": name}
    wanted |= {field: getattr(selector, field) for field in ("user", "backend", "queue", "account")}
    topics: set[Topic] = {topic for topic in wanted.items() if topic[1] is not None}
    return topics | {("label", pair) for pair in selector.labels.items()}


def _topics_of(rows: Sequence[Row]) -> set[Topic]:
    topics: set[Topic] = {_MANAGEMENT for row in rows if row[0] is None}
    topics.update(topic for row in rows for topic in zip(_COLUMNS, row[1:], strict=True))
    labels = (
        decode(text) for column, text in topics if column == "labels" and isinstance(text, str)
    )
    return topics | {("label", pair) for each in labels for pair in each.items()}


class Listeners:
    def __init__(self, store: Store, supervisor: Supervisor) -> None:
        self._store = store
        self._supervisor = supervisor
        self._listening: set[Listener] = set()

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """This must begin before the listener reads the store, or it could miss a commit."""
        listener.woken = anyio.Event()
        self._listening.add(listener)
        try:
            yield
        finally:
            self._listening.remove(listener)

    async def run(self) -> None:
        cursor = 0
        committed = self._supervisor.next_commit()
        while True:
            await committed.wait()
            committed = self._supervisor.next_commit()
            if not self._listening:
                continue
            rows = None
            with suppress(StoreError):  # Then they all look, and each finds that out for itself.
                rows, cursor = await self._store.read(queries.subjects(cursor, _MOST_EVENTS))
            topics, jobs = _topics_of(rows or ()), [row[0] for row in rows or () if row[0]]
            for listener in self._listening if rows != [] else ():
                if rows is None or listener.may_care(topics, jobs):
                    listener.woken.set()
