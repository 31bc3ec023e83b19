-- `used_bytes` is the sum of the repos' sizes, and changes in the same transactions.
ALTER TABLE namespaces ADD used_bytes BIGINT NOT NULL DEFAULT 0, ADD max_bytes BIGINT, ADD max_repos BIGINT,
    ADD writes_per_minute BIGINT, ADD keep_runs_days DOUBLE PRECISION;
UPDATE namespaces SET used_bytes = (SELECT coalesce(sum(size), 0) FROM repos WHERE namespace = namespaces.name);
CREATE INDEX namespaces_with_retention ON namespaces (name) WHERE keep_runs_days IS NOT NULL;

-- `limits` is JSON: the token's own, and those of whatever it comes from.
ALTER TABLE tokens ADD label TEXT, ADD limits TEXT NOT NULL DEFAULT '[]';
-- The repos that count against each token's or issuer's `max_repos`.
CREATE TABLE repo_makers (
    maker TEXT COLLATE "C" NOT NULL,
    repo_id TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (maker, repo_id)
);
CREATE INDEX repo_makers_by_repo ON repo_makers (repo_id);

ALTER TABLE repos ADD expires_at BIGINT;
CREATE INDEX repos_by_expiry ON repos (expires_at) WHERE expires_at IS NOT NULL;

-- The repos that may hold garbage. Any that is here already may.
CREATE TABLE displacements (repo_id TEXT COLLATE "C" PRIMARY KEY, first_at BIGINT NOT NULL, last_at BIGINT NOT NULL);
CREATE INDEX displacements_by_age ON displacements (first_at);
INSERT INTO displacements SELECT id, extract(epoch FROM now()) * 1000, extract(epoch FROM now()) * 1000 FROM repos;

-- Nobody knows when the earlier runs arrived, so they count as new.
ALTER TABLE runs ADD received_at BIGINT NOT NULL DEFAULT extract(epoch FROM now()) * 1000;
-- What retention has removed, so that an old outbox cannot bring it back.
CREATE TABLE expired_runs (
    repo_id TEXT COLLATE "C" NOT NULL,
    run_digest BYTEA NOT NULL,
    sha TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (repo_id, run_digest, sha)
);

-- `terms` is the JSON of the request that made it.
CREATE TABLE issuers (
    id TEXT COLLATE "C" PRIMARY KEY,
    namespace CITEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT COLLATE "C" NOT NULL,
    terms TEXT NOT NULL
);
CREATE INDEX issuers_by_namespace ON issuers (namespace);

-- As at the end of 0001_catalog.sql.
ALTER TABLE repo_makers ALTER maker SET STATISTICS 0, ALTER repo_id SET STATISTICS 0;
ALTER TABLE expired_runs ALTER repo_id SET STATISTICS 0, ALTER run_digest SET STATISTICS 0, ALTER sha SET STATISTICS 0;
