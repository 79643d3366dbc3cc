"""The daemon's log: one line of `key=value` pairs for each entry, with no environment values."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

from jobd.state.writes import EventRow
from jobd.wire.states import FINAL
from jobd.wire.units import format_ids

log = logging.getLogger("jobd.jobs")

_MOST_ALIKE = 500  # More than these in one commit share a line.
_SYSLOG_LEVELS = {"DEBUG": 7, "INFO": 6, "WARNING": 4, "ERROR": 3}


def pairs(fields: Mapping[str, object]) -> str:
    """Quoted where need be, so that a user's text can neither end a line nor forge a field."""
    texts = ((key, str(value)) for key, value in fields.items() if value is not None)
    return " ".join(
        f"{key}={text if re.fullmatch('[A-Za-z0-9_./:-]+', text) else json.dumps(text)}"
        for key, text in texts
    )


def log_events(events: Iterable[EventRow]) -> None:
    """Endings, and whatever else has a cause. The event log has the routine moves."""
    alike = defaultdict[tuple[object, ...], list[EventRow]](list)
    notable = [e for e in events if e.message or (e.kind == "state" and e.state in FINAL)]
    for event in notable:
        alike[event[2:7]].append(event)
    for what, (first, *rest) in groupby(notable, lambda event: event[2:7]):
        group = alike[what]
        if len(group) <= _MOST_ALIKE:
            _log(first, {}, [each.job for each in (first, *rest)])
        elif first is group[0]:
            _log(first, {"jobs": format_ids(each.job or 0 for each in group)}, [None])


def _log(event: EventRow, subject: Mapping[str, object], jobs: list[int | None]) -> None:
    """It gives a line for each job, at a small part of the cost of an entry for each."""
    fields = {**subject, "attempt": event.attempt, "state": event.state, "reason": event.reason}
    log.info(event.message or "ended", extra={"fields": fields, "each_job": jobs})


class _Formatter(logging.Formatter):
    def __init__(self, for_journal: bool) -> None:
        super().__init__()
        self._for_journal = for_journal

    def format(self, record: logging.LogRecord) -> str:
        fields = {**getattr(record, "fields", {}), "message": record.getMessage()}
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        if self._for_journal:  # It adds the time itself, and reads the level from this prefix.
            start = f"<{_SYSLOG_LEVELS.get(record.levelname, 2)}>"
        else:
            start = f"time={self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} "
        start, end = start + pairs({"level": record.levelname.lower()}), pairs(fields)
        jobs = getattr(record, "each_job", [None])
        return "\n".join(f"{start} job={job} {end}" if job else f"{start} {end}" for job in jobs)


def set_up() -> None:
    stderr = os.fstat(2)
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}")
    )
    # Nothing here shows where an entry came from, and finding that out is most of its cost.
    logging._srcfile = None
    logging.basicConfig(level=logging.INFO, handlers=[handler])
