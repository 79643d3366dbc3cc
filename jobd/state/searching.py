"""Ways to narrow a filter that are for looking at jobs, and never for acting on them."""

import re

from jobd.state.queries import Filter
from jobd.state.sql import JOBS_IN_SPANS, to_json
from jobd.wire.units import merged, parse_ids

# What failures are grouped by, as one word. It needs the job's current attempt.
CAUSE = "printf('%s/%s/%s', jobs.reason, exit_code, signal)"
CURRENT_ATTEMPT = "attempts.job = jobs.id AND attempts.token = jobs.token"

_MOST_WORDS = 16
# The first test is only a sieve. It spares the parsing of nearly every description.
_DESCRIBED = """jobs.description IN (SELECT digest FROM descriptions
    WHERE body LIKE ? ESCAPE '\\' AND (json_extract(body, '$.name') LIKE ? ESCAPE '\\'
        OR EXISTS (SELECT * FROM json_each(body, '$.labels')
                   WHERE key || '=' || value LIKE ? ESCAPE '\\')))"""

_Test = tuple[str, tuple[object, ...]]


def narrowed(where: Filter, search: str, batch: int | None, cause: str | None) -> Filter:
    """Raises ValueError for a search of too many words."""
    if len(words := search.split()) > _MOST_WORDS:
        raise ValueError(f"a search may have at most {_MOST_WORDS} words")
    tests = [(where.condition, where.parameters), *map(_matching, words)]
    if batch is not None:
        tests.append(("jobs.id >= ? AND jobs.batch = ?", (batch, batch)))
    if cause is not None:
        # The outer join gives a row also to a job that never had an attempt.
        its_cause = f"(SELECT {CAUSE} FROM (SELECT 1) LEFT JOIN attempts ON {CURRENT_ATTEMPT})"
        tests.append((f"jobs.state = 'failed' AND {its_cause} = ?", (cause,)))
    return where._replace(
        condition=" AND ".join(f"({condition})" for condition, _ in tests),
        parameters=tuple(value for _, values in tests for value in values),
        few_jobs=where.few_jobs and not words,  # Each word takes a pass over all descriptions.
    )


def active(where: Filter, since: float) -> Filter:
    """The jobs that had not ended by then."""
    condition = f"{where.condition} AND (jobs.ended_at IS NULL OR jobs.ended_at >= ?)"
    return where._replace(condition=condition, parameters=(*where.parameters, since))


def _matching(word: str) -> _Test:
    condition, values = _described(word)
    if member := re.fullmatch(r"(.*)\[([0-9]{1,15})\]", word):
        named, name_values = _described(member[1])
        either = f"{condition} OR jobs.array_index = ? AND {named}"
        return either, (*values, int(member[2]), *name_values)
    try:
        spans = [(span[0], span[-1]) for span in merged(parse_ids(word))]
    except ValueError:
        return condition, values
    either = f"{condition} OR jobs.id IN (SELECT jobs.id FROM {JOBS_IN_SPANS})"
    return either, (*values, to_json(spans))


def _described(text: str) -> _Test:
    """The job's name holds that text, or one of its labels does, written as KEY=VALUE."""
    as_stored = (to_json(max(text.split("="), key=len)) or "")[1:-1]
    return _DESCRIBED, (_anywhere(as_stored), _anywhere(text), _anywhere(text))


def _anywhere(text: str) -> str:
    return "%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%"
