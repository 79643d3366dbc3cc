-- A job's files can be on a cluster behind SSH. This names the backend whose table describes that
-- place, and null is the daemon's own.

ALTER TABLE jobs ADD COLUMN place TEXT;
ALTER TABLE submissions ADD COLUMN place TEXT;
