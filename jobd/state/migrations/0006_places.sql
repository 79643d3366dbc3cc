-- A job's files can be on a cluster behind SSH. This names the backend whose table describes that
-- place, and null is the daemon's own.

ALTER TABLE jobs ADD COLUMN place TEXT;
ALTER TABLE submissions ADD COLUMN place TEXT;

-- Inputs that clients have sent, or are sending. `uid` has the files, and `owner` alone may use them.
CREATE TABLE uploads (
    owner INTEGER NOT NULL,
    id TEXT NOT NULL,
    uid INTEGER NOT NULL,
    used_at REAL NOT NULL,
    doomed INTEGER NOT NULL DEFAULT 0,  -- Its removal may have begun.
    PRIMARY KEY (owner, id)
) WITHOUT ROWID;
