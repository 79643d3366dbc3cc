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
