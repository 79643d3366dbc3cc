"""Sums of what jobs used, and of what their workers were given."""

from jobd.state.queries import DESCRIBED, Filter
from jobd.state.sql import Reading, Row

_ATTEMPTS = "jobs JOIN attempts ON job = id JOIN submissions ON submissions.token = attempts.token"


def _asked(name: str) -> str:
    return f"json_extract(coalesce(granted, submissions.resources), '$.{name}')"


_CPUS = f"coalesce({_asked('tasks')}, {_asked('nodes')}, 1) * coalesce({_asked('cpus')}, 1)"


def of_jobs(where: Filter, by: str, period: tuple[float, float]) -> Reading[list[Row]]:
    """In the order of `UsageRow`'s fields. `by` is "user", "account", "backend" or "label:KEY"."""
    label = DESCRIBED.format("(SELECT value FROM json_each(body, '$.labels') WHERE key = ?)")
    named = {"user": "user", "backend": "jobs.backend", "account": _asked("account")}
    key, *key_parameters = (named[by],) if by in named else (label, by.removeprefix("label:"))
    node_seconds = f"wall_seconds * coalesce({_asked('nodes')}, 1)"
    query = f"""
        SELECT {key}, count(DISTINCT job), count(*), total(wall_seconds),
               sum({_asked("time_limit")}), total(cpu_seconds), total(wall_seconds * {_CPUS}),
               total(cpu_seconds * cpu_factor), total({node_seconds} * {_asked("gpus")}),
               max(max_rss_bytes), max({_asked("memory")}), 0, 0.0,
               total(CASE WHEN worker IS NOT NULL THEN wall_seconds * {_CPUS} END)
        FROM {_ATTEMPTS}
        WHERE {where.condition} AND claimed_by = 'job' AND confirmed_at BETWEEN ? AND ?
        GROUP BY 1 ORDER BY 1"""
    return (yield query, (*key_parameters, *where.parameters, *period))


def of_workers(
    by: str,
    period: tuple[float, float],
    now: float,
    owner: int | None,
    user: str | None,
    backend: str | None,
) -> Reading[list[Row]]:
    """Each group's key, its workers, and their CPU seconds. One that still runs counts up to now.

    `by` is "user", "account" or "backend", which like `backend` means the one that they serve.
    """
    key = {"user": "user", "backend": "serves", "account": _asked("account")}[by]
    seconds = "max(0, coalesce(wall_seconds, coalesce(confirmed_at, ?1) - started_at))"
    query = f"""
        SELECT {key}, count(DISTINCT job), total({seconds} * {_CPUS}) FROM {_ATTEMPTS}
        WHERE serves = coalesce(?2, serves) AND owner = coalesce(?3, owner)
          AND user = coalesce(?4, user) AND claimed_by = 'job'
          AND coalesce(confirmed_at, ?1) BETWEEN ?5 AND ?6
        GROUP BY 1"""
    return (yield query, (now, backend, owner, user, *period))
