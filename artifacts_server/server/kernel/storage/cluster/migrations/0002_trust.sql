-- A run is listed no later than it arrived. For those that are here, the repo's last write is the bound.
ALTER TABLE runs ADD listed_at BIGINT NOT NULL DEFAULT 0;
DROP INDEX runs_by_time;
UPDATE runs SET listed_at = least(at, (SELECT updated_at FROM repos WHERE id = repo_id));
CREATE INDEX runs_by_time ON runs (namespace, listed_at, seq);

-- An earlier purge kept the digests of the runs that it changed, and they would confirm a guess of its text.
UPDATE runs SET digest = NULL WHERE repo_id IN (SELECT id FROM repos WHERE generation > 0);
CREATE TABLE purged_runs (
    repo_id TEXT COLLATE "C" NOT NULL,
    execution_digest BYTEA NOT NULL,
    kept_sha TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (repo_id, execution_digest, kept_sha)
);
-- An earlier purge may also have been cut short.
CREATE TABLE erasures (
    repo_id TEXT COLLATE "C" NOT NULL,
    generation BIGINT NOT NULL,
    PRIMARY KEY (repo_id, generation)
);
INSERT INTO erasures SELECT id, generation FROM repos WHERE generation > 0;

-- The server now chooses the terms, so the index is made again. A tsvector would hold only 1 MiB of them.
DROP TABLE run_texts;
DROP TEXT SEARCH CONFIGURATION run_words;
DROP TEXT SEARCH DICTIONARY run_stems;
CREATE TABLE run_texts (rowid BIGINT PRIMARY KEY, terms TEXT[] COLLATE "C" NOT NULL);
CREATE INDEX run_texts_by_term ON run_texts USING gin (terms);
UPDATE run_texts_progress SET seq = 0;
-- The index is written apart from the catalog, which only says which texts are to go.
CREATE TABLE dropped_texts (id BIGINT PRIMARY KEY);

-- A link names its run by commit, so that it can outlast the run's row. None leads into another namespace.
CREATE TEMPORARY TABLE old_lineage ON COMMIT DROP AS
    SELECT parent_repo_id, parent_prefix, repo_id, sha FROM lineage JOIN runs ON seq = run_seq
    WHERE NOT EXISTS (SELECT 1 FROM repos WHERE id = parent_repo_id AND repos.namespace != runs.namespace);
DROP TABLE lineage;
CREATE TABLE lineage (
    parent_repo_id TEXT COLLATE "C" NOT NULL,
    parent_prefix TEXT COLLATE "C" NOT NULL,
    repo_id TEXT COLLATE "C" NOT NULL,
    sha TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (parent_repo_id, parent_prefix, repo_id, sha)
);
INSERT INTO lineage SELECT * FROM old_lineage;
CREATE INDEX lineage_by_run ON lineage (repo_id, sha);
CREATE TABLE former_commits (
    repo_id TEXT COLLATE "C" NOT NULL,
    sha TEXT COLLATE "C" NOT NULL,
    successor TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (repo_id, sha)
);

-- Nothing says who withdrew an example before now, and it may have been an operator.
ALTER TABLE examples ADD marked_by TEXT, ADD marked_scope TEXT, ADD marked_at BIGINT;
UPDATE examples SET marked_scope = 'admin' WHERE NOT ok AND NOT EXISTS (
    SELECT 1 FROM runs WHERE runs.repo_id = examples.repo_id AND runs.sha = examples.sha
    AND status IN ('error', 'rejected')
);

ALTER TABLE webhooks ADD makers TEXT NOT NULL DEFAULT '', ADD disabled BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE ended_sessions (digest BYTEA PRIMARY KEY, expires_at BIGINT NOT NULL);

-- As at the end of 0001_catalog.sql.
ALTER TABLE runs ALTER listed_at SET STATISTICS 0;
ALTER TABLE lineage ALTER parent_repo_id SET STATISTICS 0, ALTER parent_prefix SET STATISTICS 0,
    ALTER repo_id SET STATISTICS 0, ALTER sha SET STATISTICS 0;
ALTER TABLE former_commits ALTER repo_id SET STATISTICS 0, ALTER sha SET STATISTICS 0;
ALTER TABLE purged_runs ALTER repo_id SET STATISTICS 0, ALTER execution_digest SET STATISTICS 0;
