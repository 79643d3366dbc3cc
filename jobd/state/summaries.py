"""What clients ask about many jobs at once: their submissions, failures and output."""

from collections import Counter

from msgspec.json import decode

from jobd.state.queries import Filter, check_access, paged
from jobd.state.searching import CAUSE, CURRENT_ATTEMPT
from jobd.state.sql import JOBS_IN_SPANS, REVEALED, UNCONFIRMED, Reading, Row, to_json
from jobd.wire.states import State

# A cancelled job has not done the work again. Nor has a twin in the same submission.
# Only the latest twin is looked at, or a submission of many twins would take quadratic time.
_REPLACED = """coalesce(jobs.batch < (SELECT later.batch FROM jobs AS later
    WHERE later.deed = jobs.deed AND later.array_index IS jobs.array_index AND later.id > jobs.id
      AND later.state != 'cancelled' ORDER BY later.id DESC LIMIT 1), false)"""


def outputs(where: Filter, number: int | None, after: int, limit: int) -> Reading[list[Row]]:
    """How jobs ended and where their output went: the current attempt's, or that number's."""
    yield from check_access(where)
    query = f"""
        SELECT id, uid, array_index, body, backend, workdir_state, jobs.reason, jobs.message,
               jobs.number AS latest, attempts.token, stdout, stderr, confirmed_at, exit_code,
               CASE WHEN attempts.token IS NULL THEN place ELSE
                   (SELECT place FROM submissions WHERE token = attempts.token) END AS place,
               signal, jobs.state = 'failed' AND {_REPLACED} AS replaced
        FROM jobs CROSS JOIN descriptions ON digest = description
        LEFT JOIN attempts ON job = id AND claimed_by = 'job'
            AND attempts.number = coalesce(?, jobs.number)
        WHERE {where.condition} AND id > ? ORDER BY id LIMIT ?"""
    return (yield query, (number, *where.parameters, after, limit))


def counts(where: Filter) -> Reading[Counter[State]]:
    yield from check_access(where)
    query = f"SELECT state, count(*) FROM jobs WHERE {where.condition} GROUP BY 1"
    return Counter({State(state): count for state, count in (yield query, where.parameters)})


def causes(where: Filter) -> Reading[list[tuple[Row, list[int]]]]:
    """Each way in which jobs have failed, with their ids. What is most left to mend comes first."""
    yield from check_access(where)
    # Beside a lone `max`, SQLite takes the plain columns from the row that has it.
    query = f"""
        SELECT {CAUSE} AS cause, jobs.reason, jobs.message, exit_code, signal,
               max(jobs.ended_at) AS last_at, sum({_REPLACED}) AS replaced,
               json_group_array(jobs.id) AS ids
        FROM jobs LEFT JOIN attempts ON {CURRENT_ATTEMPT}
        WHERE jobs.state = 'failed' AND {where.condition} GROUP BY jobs.reason, exit_code, signal"""
    found = [(row, sorted(decode(row["ids"]))) for row in (yield query, where.parameters)]
    return sorted(found, key=lambda group: group[0]["replaced"] - len(group[1]))


def in_batches_that_are_over(where: Filter) -> Filter:
    live = f"SELECT batch FROM jobs WHERE {UNCONFIRMED} AND {where.condition}"
    condition = f"jobs.batch NOT IN ({live}) AND {where.condition}"
    return where._replace(condition=condition, parameters=where.parameters * 2)


def batch_spans(
    where: Filter, live: bool, after: int, limit: int, before: int | None
) -> Reading[list[list[int]]]:
    """The bounds of the ids of each submission that has a matching job."""
    yield from check_access(where)
    # A submission's ids have no others between them, so it ends where another begins.
    query = f"""
        SELECT first, coalesce(
            (SELECT id - 1 FROM jobs WHERE id > first AND batch != first ORDER BY id LIMIT 1),
            (SELECT max(id) FROM jobs WHERE {REVEALED}))
        FROM (SELECT DISTINCT batch AS first FROM jobs
              WHERE batch > ? AND {where.condition} AND {UNCONFIRMED if live else "true"}
                AND {paged(after, before)})"""
    return [*map(list, (yield query, (after, *where.parameters, limit)))]


def batch_counts(where: Filter, spans: list[list[int]]) -> Reading[list[Row]]:
    """For each submission and state: how many jobs match, and the first and last of them."""
    query = f"""SELECT batch, state, count(*), min(jobs.id), max(jobs.id) FROM {JOBS_IN_SPANS}
                WHERE {where.condition} GROUP BY 1, 2"""
    return (yield query, (to_json(spans), *where.parameters))


def batch_members(where: Filter, spans: list[list[int]]) -> Reading[dict[int, list[int]]]:
    query = f"""SELECT batch, json_group_array(jobs.id) FROM {JOBS_IN_SPANS}
                WHERE {where.condition} GROUP BY 1"""
    rows = yield query, (to_json(spans), *where.parameters)
    return {batch: decode(ids) for batch, ids in rows}
