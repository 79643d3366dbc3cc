-- Jobs can be workers, and can run inside them.

ALTER TABLE jobs ADD COLUMN serves TEXT;  -- For a worker: the backend whose jobs it runs.
ALTER TABLE submissions ADD COLUMN worker TEXT;  -- The id and token of the one that was given it.

-- Its markers are still to be removed, and its working directory if that is empty.
ALTER TABLE jobs ADD COLUMN untidy INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_untidy ON jobs (id) WHERE untidy AND NOT keep;

-- JSON: a checksum for each staged file that lies among its job's results.
ALTER TABLE baselines ADD COLUMN copies TEXT;
-- A retry has asked that inputs which have changed be copied again.
ALTER TABLE baselines ADD COLUMN renew INTEGER NOT NULL DEFAULT 0;
