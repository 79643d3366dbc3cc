import sqlite3
from contextlib import closing

from jobd.state.schema import upgrade_scripts


def test_the_second_format_keeps_every_column_of_an_attempt_and_the_word_on_its_node():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        first, second, *_ = upgrade_scripts(0)
        database.executescript(first)
        columns = [row["name"] for row in database.execute("PRAGMA table_info(attempts)")]
        # Each value is its column's name, so that two which changed places would show.
        old = [
            {name: name for name in columns} | {"job": job, "host": host, "node_dead": dead}
            for job, (host, dead) in enumerate([("n1", 1), ("n2", 0), (None, 0)])
        ]
        marks = ", ".join(f":{name}" for name in columns)
        database.executemany(f"INSERT INTO attempts VALUES ({marks})", old)

        database.executescript(second)

        new = [dict(row) for row in database.execute("SELECT * FROM attempts ORDER BY job")]
    for before, after in zip(old, new, strict=True):
        del before["node_dead"]
        assert before.items() <= after.items()
    nodes = [(each["nodes"], each["dead_nodes"]) for each in new]
    assert nodes == [('["n1"]', '["n1"]'), ('["n2"]', None), (None, None)]


def test_the_third_format_keeps_what_a_running_job_was_granted_and_counts_the_finished():
    with closing(sqlite3.connect(":memory:")) as database:
        *earlier, third = upgrade_scripts(0)[:3]
        database.executescript("".join(earlier))
        sent, extended = '{"time_limit":60.0}', '{"time_limit":600.0}'
        database.execute(
            "INSERT INTO submissions VALUES ('t', 'b', 'd', 0, ?, 1, '', 0, 1, '{}', 0)", [sent]
        )
        for job, resources, state, started_at, ended_at in (
            (1, extended, "running", 1, None),
            (2, extended, "queued", None, None),
            (3, sent, "failed", 1, 2),
        ):
            database.execute(
                """INSERT INTO jobs (id, resources, state, ended_at, token, backend, uid, owner,
                       gid, user, description, submitted_at, policy, priority, trusted, holds, keep)
                   VALUES (?, ?, ?, ?, 't', 'b', 0, 0, 0, '', '', 0, '{}', 0, 0, 0, 0)""",
                (job, resources, state, ended_at),
            )
            database.execute(
                """INSERT INTO attempts (job, started_at, token, number, slot, has_copy, withdrawn,
                       ran_before) VALUES (?, ?, 't', 1, 0, 0, 0, 0)""",
                (job, started_at),
            )
        database.commit()

        database.executescript(third)

        granted = database.execute("SELECT granted, sent_limit FROM attempts ORDER BY job")
        assert granted.fetchall() == [(extended, 600), (None, None), (None, None)]
        assert database.execute("SELECT * FROM tallies").fetchall() == [("b", "failed", 1)]
