-- `refs` and `protected` are full ref names and prefixes that end in *, with spaces between.
-- A token whose `refs` is NULL may write any.
ALTER TABLE tokens ADD refs TEXT;
ALTER TABLE repos ADD protected TEXT, ADD lfs_size BIGINT NOT NULL DEFAULT 0;

-- Forks and merges share a `file`. Two uploads never do, so one repo learns nothing of another's.
CREATE TABLE lfs_objects (
    repo_id TEXT COLLATE "C" NOT NULL,
    oid TEXT COLLATE "C" NOT NULL,
    size BIGINT NOT NULL,
    file TEXT COLLATE "C" NOT NULL,
    wanted_at BIGINT NOT NULL,
    PRIMARY KEY (repo_id, oid)
);
CREATE INDEX lfs_objects_by_file ON lfs_objects (file);
-- The files that no repo has any more, and that a download may still be reading.
CREATE TABLE released_lfs_files (file TEXT COLLATE "C" PRIMARY KEY, released_at BIGINT NOT NULL);

-- `makers` is the id of the token that set it, and those of its minters. `last_sync` is JSON.
CREATE TABLE upstreams (
    repo_id TEXT COLLATE "C" PRIMARY KEY,
    id TEXT NOT NULL,
    namespace CITEXT COLLATE "C" NOT NULL,
    url TEXT NOT NULL,
    sealed_credentials TEXT,
    refs TEXT NOT NULL,
    direction TEXT NOT NULL,
    every BIGINT,
    makers TEXT NOT NULL,
    next_at BIGINT,
    failures BIGINT NOT NULL,
    last_sync TEXT
);
CREATE INDEX upstreams_by_due ON upstreams (next_at) WHERE next_at IS NOT NULL;
CREATE INDEX upstreams_by_namespace ON upstreams (namespace);

-- As at the end of 0001_catalog.sql.
ALTER TABLE lfs_objects ALTER repo_id SET STATISTICS 0, ALTER oid SET STATISTICS 0, ALTER file SET STATISTICS 0;
