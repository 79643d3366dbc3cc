-- Jobs have results, belong to batches, and can be known again by what they do.

ALTER TABLE jobs ADD COLUMN batch INTEGER;  -- The first id that its request made.
ALTER TABLE jobs ADD COLUMN files INTEGER NOT NULL DEFAULT 0;  -- 1 for inputs, plus 2 for results.
-- A digest of its owner and of what it does. With `array_index`, it is what `resume` goes by.
ALTER TABLE jobs ADD COLUMN deed INTEGER;
CREATE INDEX jobs_by_deed ON jobs (deed, array_index);

UPDATE jobs SET batch = coalesce(array_id, id), files = description IN
    (SELECT digest FROM descriptions WHERE json_extract(body, '$.inputs') NOT NULL);

ALTER TABLE keys ADD COLUMN fields TEXT;  -- A checksum for each, so that a conflict can name one.

-- How a job's files stood.
CREATE TABLE baselines (
    job INTEGER PRIMARY KEY,
    inputs TEXT,  -- Their fingerprint, as they were copied.
    before TEXT,  -- JSON: that of each result which was there before this attempt.
    attempt INTEGER,  -- The first since it was submitted or retried.
    made TEXT  -- JSON: where its results are, once it has succeeded.
);

-- Commands that are to be run when some jobs are final. A row goes once its command has run.
CREATE TABLE notifications (
    name TEXT PRIMARY KEY,
    uid INTEGER NOT NULL,
    jobs TEXT NOT NULL,
    command TEXT NOT NULL  -- JSON, with its directory and environment.
) WITHOUT ROWID;
