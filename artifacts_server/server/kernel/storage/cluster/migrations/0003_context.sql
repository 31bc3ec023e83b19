ALTER TABLE repos ADD runs_branch TEXT;

-- No row is rewritten here. The server reads each untagged run's details from its commit, in the background.
-- The long texts come last, so that a scan for stats need not step over them.
ALTER TABLE runs
    ADD is_tagged BOOLEAN NOT NULL DEFAULT FALSE,
    ADD duration_us BIGINT,
    ADD verdict TEXT,
    ADD judged_by TEXT,
    ADD judged_scope TEXT,
    ADD judged_at BIGINT,
    ADD calls BIGINT,
    ADD failed_calls BIGINT,
    ADD input_tokens BIGINT,
    ADD output_tokens BIGINT,
    ADD cost_usd DOUBLE PRECISION,
    ADD session TEXT COLLATE "C",
    ADD model TEXT COLLATE "C",
    ADD labels TEXT,
    ADD by_connector TEXT,
    ADD by_method TEXT,
    ADD branch TEXT,
    ADD failures TEXT,
    ADD error TEXT,
    ADD note TEXT,
    ADD context TEXT;
CREATE INDEX runs_untagged ON runs (namespace, seq) WHERE NOT is_tagged;

-- For each value that a filter can ask for, its runs in the order of a list.
CREATE TABLE run_tags (
    tag BIGINT NOT NULL,
    run_listed_at BIGINT NOT NULL,
    run_seq BIGINT NOT NULL,
    PRIMARY KEY (tag, run_listed_at, run_seq)
);

-- As at the end of 0001_catalog.sql.
ALTER TABLE run_tags ALTER tag SET STATISTICS 0, ALTER run_listed_at SET STATISTICS 0,
    ALTER run_seq SET STATISTICS 0;
