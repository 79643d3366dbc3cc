"""Which uploads there are. A row is stored before its files are made, and outlives them."""

from collections.abc import Collection

from jobd.state.sql import EACH, Reading, Write, to_json

_CHOSEN = f"owner = ? AND id IN {EACH}"


def wanted(uid: int, owner: int, ids: Collection[str], now: float) -> Write:
    statement = """INSERT INTO uploads (owner, id, uid, used_at) VALUES (?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET used_at = excluded.used_at, uid = excluded.uid"""
    return Write(statement, [(owner, each, uid, now) for each in ids])


def doomed_among(owner: int, ids: Collection[str]) -> Reading[list[str]]:
    rows = yield f"SELECT id FROM uploads WHERE {_CHOSEN} AND doomed", (owner, to_json([*ids]))
    return [each for (each,) in rows]


def unused_since(cutoff: float) -> Reading[list[tuple[int, int, str]]]:
    """Each one's uid, owner and id. Those that a crash left half removed count too."""
    rows = yield "SELECT uid, owner, id FROM uploads WHERE used_at < ? OR doomed", (cutoff,)
    return [*map(tuple, rows)]


def inputs_of_jobs() -> Reading[list[str]]:
    """Those that may lie in uploads. Any job that has a record can run, or be retried."""
    query = """SELECT DISTINCT value FROM descriptions, json_each(body, '$.inputs')
               WHERE instr(body, '/uploads/') AND digest IN (SELECT description FROM jobs)"""
    return [path for (path,) in (yield query, ())]


def doom(owner: int, ids: Collection[str], cutoff: float) -> Write:
    """It spares any that has been wanted since it was found unused."""
    statement = f"UPDATE uploads SET doomed = 1 WHERE {_CHOSEN} AND used_at < ?"
    return Write(statement, [(owner, to_json([*ids]), cutoff)])


def removed(owner: int, ids: Collection[str]) -> Write:
    return Write(f"DELETE FROM uploads WHERE {_CHOSEN}", [(owner, to_json([*ids]))])
