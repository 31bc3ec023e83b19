-- The fingerprints by which a purged text is kept from coming back. A row is for one repo, or, with an empty
-- `repo_id`, for every repo whose name fits `pattern`. `purged_at` changes whenever a namespace's rows do.
CREATE TABLE purged_texts (
    namespace CITEXT COLLATE "C" NOT NULL,
    repo_id TEXT COLLATE "C" NOT NULL,
    pattern TEXT NOT NULL,
    length BIGINT NOT NULL,
    hint BIGINT NOT NULL,
    digest BYTEA NOT NULL,
    is_short BOOLEAN NOT NULL,
    PRIMARY KEY (namespace, repo_id, digest)
);
ALTER TABLE namespaces ADD purged_at BIGINT NOT NULL DEFAULT 0;
