-- Times are seconds since the epoch.

-- One row. `instance` starts every token and stamps jobs_dir.
CREATE TABLE identity (
    instance TEXT NOT NULL,
    jobs_dir TEXT,  -- Set once it has been made and stamped.
    expired_through INTEGER NOT NULL DEFAULT 0,  -- Events up to this one may be missing.
    probes INTEGER NOT NULL DEFAULT 0
);
INSERT INTO identity (instance) VALUES (lower(hex(randomblob(4))));

-- Environments and scripts. A digest covers the owner too, so owners share nothing.
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

CREATE TABLE descriptions (
    digest TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid INTEGER NOT NULL,  -- It runs as this one.
    owner INTEGER NOT NULL,  -- Who submitted it.
    gid INTEGER NOT NULL,
    user TEXT NOT NULL,
    backend TEXT NOT NULL,
    description TEXT NOT NULL,
    application TEXT,
    array_id INTEGER,
    array_index INTEGER,
    throttle TEXT,
    after TEXT,
    submitted_at REAL NOT NULL,
    resources TEXT NOT NULL,
    policy TEXT NOT NULL,
    priority INTEGER NOT NULL,
    trusted INTEGER NOT NULL,
    favored INTEGER NOT NULL DEFAULT 0,
    holds INTEGER NOT NULL,
    attrs TEXT,
    retries_used INTEGER NOT NULL DEFAULT 0,
    not_before REAL,
    unproven INTEGER NOT NULL DEFAULT 0,
    keep INTEGER NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    message TEXT,
    number INTEGER NOT NULL DEFAULT 1,
    token TEXT,  -- With `id`, names the current attempt.
    setbacks INTEGER NOT NULL DEFAULT 0,
    stop TEXT,
    workdir_identity TEXT,
    workdir_state TEXT,
    retention TEXT,
    purge INTEGER NOT NULL DEFAULT 0,
    ended_at REAL,
    CONSTRAINT only_a_confirmed_end_allows_deletion CHECK (
        workdir_state IS NULL OR workdir_state = 'kept'
        OR state = 'succeeded' OR state = 'failed' OR state = 'cancelled'
    ),
    CONSTRAINT a_job_in_a_queue_has_an_attempt CHECK (
        token IS NOT NULL OR state = 'waiting' OR state = 'held' OR ended_at IS NOT NULL
    )
);
CREATE INDEX jobs_unconfirmed ON jobs (id) WHERE ended_at IS NULL OR state = 'abandoned';
CREATE INDEX jobs_removing ON jobs (id) WHERE workdir_state = 'removing';
CREATE INDEX jobs_retained ON jobs (retention, ended_at)
    WHERE retention IS NOT NULL AND workdir_state = 'kept' AND NOT keep;
CREATE INDEX jobs_cleared ON jobs (ended_at) WHERE workdir_state = 'removed';
CREATE INDEX jobs_failed_by_others ON jobs (id) WHERE reason = 'dependency' AND state = 'failed';

CREATE TABLE submissions (
    token TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    driver TEXT NOT NULL,
    uid INTEGER NOT NULL,
    resources TEXT NOT NULL,
    cpu_factor REAL NOT NULL,
    boot_id TEXT NOT NULL,
    created_at REAL NOT NULL,
    sent INTEGER NOT NULL,
    handle TEXT,
    has_files INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX submissions_with_files ON submissions (token) WHERE has_files;

CREATE TABLE attempts (
    job INTEGER NOT NULL,
    token TEXT NOT NULL,
    number INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    claimed_by TEXT,
    has_copy INTEGER NOT NULL,
    withdrawn INTEGER NOT NULL,
    node_dead INTEGER NOT NULL,
    notice TEXT,
    attrs_due TEXT,
    native_id TEXT,
    native_state TEXT,
    host TEXT,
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

-- Idempotency keys.
CREATE TABLE keys (
    owner INTEGER NOT NULL,
    key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    first_job INTEGER NOT NULL,
    last_job INTEGER NOT NULL,
    PRIMARY KEY (owner, key)
) WITHOUT ROWID;

-- Jobs that name a path inside another job's working directory.
CREATE TABLE uses (
    workdir_of INTEGER NOT NULL,
    first_job INTEGER NOT NULL,
    last_job INTEGER NOT NULL,
    PRIMARY KEY (workdir_of, first_job)
) WITHOUT ROWID;

-- What administrators have set at run time, as JSON: drains, favoured users, hooks, and cursors.
CREATE TABLE settings (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    job INTEGER,  -- Null for a management event.
    attempt INTEGER,
    kind TEXT NOT NULL,
    state TEXT,
    reason TEXT,
    message TEXT,
    data TEXT
);
CREATE INDEX events_by_job ON events (job);
