-- An attempt has all of its nodes, and each of them can be declared dead.
-- The table is made anew, since SQLite can drop a column only from 3.35.

CREATE TABLE new_attempts (
    job INTEGER NOT NULL,
    token TEXT NOT NULL,
    number INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    claimed_by TEXT,
    has_copy INTEGER NOT NULL,
    withdrawn INTEGER NOT NULL,
    notice TEXT,
    attrs_due TEXT,
    native_id TEXT,
    native_state TEXT,
    host TEXT,
    nodes TEXT,  -- A JSON array, as is the next.
    dead_nodes TEXT,
    listed_start REAL,  -- By the clock of the batch system's controller.
    outcome TEXT,
    exit_code INTEGER,
    signal INTEGER,
    cpu_seconds REAL,
    wall_seconds REAL,
    max_rss_bytes INTEGER,
    reports TEXT,
    stdout TEXT,
    stderr TEXT,
    started_at REAL,
    ended_at REAL,
    running_since REAL,
    ran_before REAL NOT NULL,
    confirmed_at REAL,
    reason TEXT,
    message TEXT,
    PRIMARY KEY (job, token)
) WITHOUT ROWID;

INSERT INTO new_attempts
SELECT job, token, number, slot, claimed_by, has_copy, withdrawn, notice, attrs_due, native_id,
       native_state, host,
       CASE WHEN host NOT NULL THEN json_array(host) END,
       CASE WHEN host NOT NULL AND node_dead THEN json_array(host) END,
       NULL, outcome, exit_code, signal, cpu_seconds, wall_seconds, max_rss_bytes, reports, stdout,
       stderr, started_at, ended_at, running_since, ran_before, confirmed_at, reason, message
FROM attempts;

DROP TABLE attempts;
ALTER TABLE new_attempts RENAME TO attempts;
