-- `error_kind` is a run's error without its values. `memory` says whether its session was shown examples.
ALTER TABLE runs ADD cached_tokens BIGINT, ADD error_kind TEXT COLLATE "C", ADD memory TEXT;
UPDATE runs SET cached_tokens = CAST(substring(context FROM '"usage": *[{][^}]*"cached_tokens": *([0-9]+)') AS BIGINT)
    WHERE strpos(context, '"cached_tokens"') > 0;
UPDATE runs SET memory = 'shown' WHERE (repo_id, sha) IN (SELECT repo_id, sha FROM lineage);

-- The server reads the runs that failed again in the background, to find the kinds of their errors.
UPDATE runs SET is_tagged = FALSE, calls = NULL WHERE status = 'error' OR error IS NOT NULL OR failed_calls > 0;
DELETE FROM run_tags WHERE run_seq IN (SELECT seq FROM runs WHERE NOT is_tagged);

CREATE INDEX runs_judged ON runs (repo_id, session, seq) WHERE session IS NOT NULL AND verdict IS NOT NULL;
CREATE INDEX runs_without_cost ON runs (namespace, model) WHERE model IS NOT NULL AND cost_usd IS NULL;

-- What searches have shown a session. `session` is a digest of its name, and the repo need not exist yet.
CREATE TABLE recalls (
    namespace CITEXT COLLATE "C" NOT NULL,
    repo CITEXT COLLATE "C" NOT NULL,
    session BYTEA NOT NULL,
    memory TEXT NOT NULL,
    shown TEXT NOT NULL,
    searched_at BIGINT NOT NULL,
    PRIMARY KEY (namespace, repo, session)
);
CREATE INDEX recalls_by_time ON recalls (searched_at);

ALTER TABLE example_scopes ADD holdout DOUBLE PRECISION NOT NULL DEFAULT 0;

-- Dollars for a million tokens.
CREATE TABLE prices (
    namespace CITEXT COLLATE "C" NOT NULL,
    model TEXT COLLATE "C" NOT NULL,
    input DOUBLE PRECISION NOT NULL,
    cached DOUBLE PRECISION NOT NULL,
    output DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (namespace, model)
);
