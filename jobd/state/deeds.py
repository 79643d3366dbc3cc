"""What running jobs again needs to know. A deed is a digest of what a job does, and for whom."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.json import decode

from jobd.state.job import Description, Files, Span, Throttle
from jobd.state.rows import shared
from jobd.state.sql import EACH, JOBS_IN_SPANS, REVEALED, UNCONFIRMED, Reading, Row, to_json
from jobd.wire.states import State
from jobd.wire.terms import Policy, Resources

_PAGE = 10_000


class Earlier(NamedTuple):
    job: int
    state: State
    reason: str | None
    throttle: Throttle | None
    sent_at: float | None
    inputs: str | None  # Their fingerprint.
    made: str | None  # Its results' paths, as JSON.


class Stored(NamedTuple):
    """All of a job that admission has had a say in."""

    uid: int
    owner: int
    gid: int
    user: str
    backend: str
    description: str
    application: str | None
    priority: int
    deed: int | None
    place: str | None
    resources: Resources
    policy: Policy


def stored(ids: list[int]) -> Reading[dict[int, Stored]]:
    rows = yield (
        f"SELECT id, {', '.join(Stored._fields)} FROM jobs WHERE id IN {EACH}",
        (to_json(ids),),
    )
    return {
        job: Stored._make((*plain, shared(resources, Resources), shared(policy, Policy)))
        for job, *plain, resources, policy in rows
    }


def scripts(ids: list[int], most: int) -> Reading[list[Row]]:
    """Scripts that came from files: whose each is, its path, and the copy that was stored."""
    query = f"""SELECT uid, path, data FROM blobs JOIN
                (SELECT DISTINCT uid, json_extract(body, '$.script_path') AS path,
                        json_extract(body, '$.script') AS script
                 FROM jobs CROSS JOIN descriptions ON digest = description
                 WHERE id IN {EACH} AND path NOT NULL LIMIT ?) ON digest = script"""
    return (yield query, (to_json(ids), most))


def earlier(owner: int, deeds: list[int]) -> Reading[dict[tuple[int, int | None], Earlier]]:
    """By deed and array index: the job that is live, or else the one that ended last."""
    query = f"""
        SELECT deed, array_index, id, state, reason, throttle, created_at, inputs, made
        FROM jobs LEFT JOIN submissions USING (token) LEFT JOIN baselines ON job = id
        WHERE deed IN {EACH} AND owner = ? AND {REVEALED} ORDER BY ended_at IS NULL, ended_at, id"""
    found = {}
    for start in range(0, len(deeds), _PAGE):
        rows = yield query, (to_json(deeds[start : start + _PAGE]), owner)
        for deed, index, job, state, reason, throttle, *rest in rows:
            throttle = throttle and shared(throttle, Throttle)
            found[deed, index] = Earlier(job, State(state), reason, throttle, *rest)
    return found


def last_ends(spans: Collection[Span]) -> Reading[dict[Span, float]]:
    """When the last job of each ended. It is infinity while one is live."""
    asked = list(spans)
    query = f"SELECT span.key, max(coalesce(ended_at, 1e999)) FROM {JOBS_IN_SPANS} GROUP BY 1"
    return {asked[place]: at for place, at in (yield query, (to_json(asked),))}


class Declarer(NamedTuple):
    """A job that has results."""

    job: int
    array_index: int | None
    ended_at: float | None
    description: Description


def _declarers(tables: str, condition: str, *values: object) -> Reading[Iterable[Declarer]]:
    query = f"""SELECT body, json_group_array(json_array(id, array_index, ended_at))
                FROM {tables} CROSS JOIN descriptions ON digest = description
                WHERE {condition} AND files & {Files.RESULTS:d} GROUP BY digest"""
    described = ((decode(body, type=Description), jobs) for body, jobs in (yield query, values))
    return (Declarer._make((*job, each)) for each, jobs in described for job in decode(jobs))


def live_declarers() -> Reading[Iterable[Declarer]]:
    """Those that are not confirmed gone."""
    return _declarers("jobs INDEXED BY jobs_unconfirmed", UNCONFIRMED)


def declarers_among(ids: list[int]) -> Reading[Iterable[Declarer]]:
    return _declarers("jobs", f"id IN {EACH}", to_json(ids))


def other_declarers(owner: int, since: float, deeds: list[int]) -> Reading[Iterable[Declarer]]:
    """The owner's that have run since then, and that did something else."""
    ran = "EXISTS (SELECT * FROM attempts WHERE job = id AND claimed_by = 'job')"
    condition = f"owner = ? AND coalesce(ended_at, 1e999) > ? AND deed NOT IN {EACH} AND {ran}"
    return _declarers("jobs", condition, owner, since, to_json(deeds))


def with_inputs(ids: list[int], most: int) -> Reading[list[Row]]:
    """Jobs whose inputs have been staged, and are still there."""
    query = f"""SELECT id, uid, array_index, body, inputs FROM jobs JOIN baselines ON job = id
                CROSS JOIN descriptions ON digest = description
                WHERE id IN {EACH} AND inputs NOT NULL AND workdir_state = 'kept' AND number > 1
                LIMIT ?"""
    return (yield query, (to_json(ids), most))
