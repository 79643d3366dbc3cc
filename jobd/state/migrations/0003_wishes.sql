-- Controls are stored before they are sent, and an attempt has resources of its own.

ALTER TABLE jobs ADD COLUMN wishes TEXT;  -- A JSON array.
ALTER TABLE jobs ADD COLUMN attrs_logged INTEGER NOT NULL DEFAULT 0;

ALTER TABLE attempts ADD COLUMN granted TEXT;
ALTER TABLE attempts ADD COLUMN sent_limit REAL;
ALTER TABLE attempts ADD COLUMN sweep_mark TEXT;

-- Until now, a change to a running job showed only in the job's own resources.
UPDATE attempts
SET (granted, sent_limit) = (
    SELECT resources, json_extract(resources, '$.time_limit') FROM jobs WHERE id = job
)
WHERE started_at NOT NULL AND EXISTS (
    SELECT * FROM jobs JOIN submissions USING (token)
    WHERE id = job AND token = attempts.token AND jobs.resources != submissions.resources
);

-- A huge submission is stored in parts. Until the last, its ids and the events after
-- `hidden_events` are kept from clients.
ALTER TABLE identity ADD COLUMN hidden_first INTEGER NOT NULL DEFAULT 0;
ALTER TABLE identity ADD COLUMN hidden_last INTEGER NOT NULL DEFAULT -1;
ALTER TABLE identity ADD COLUMN hidden_events INTEGER;

-- How many jobs are in each final state, so that a start need not count them.
CREATE TABLE tallies (
    backend TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (backend, state)
) WITHOUT ROWID;
INSERT INTO tallies
SELECT backend, state, count(*) FROM jobs WHERE ended_at NOT NULL GROUP BY 1, 2;
