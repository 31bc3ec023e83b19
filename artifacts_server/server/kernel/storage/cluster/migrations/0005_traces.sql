-- Spans that wait for the rest of their trace, and the outlines of traces that were closed lately.
CREATE TABLE trace_pieces (
    trace TEXT COLLATE "C" NOT NULL,
    digest TEXT COLLATE "C" NOT NULL,
    namespace CITEXT COLLATE "C" NOT NULL,
    repo CITEXT COLLATE "C" NOT NULL,
    trace_id TEXT NOT NULL,
    token_id TEXT COLLATE "C" NOT NULL,
    state TEXT NOT NULL,
    may_end BOOLEAN NOT NULL,
    is_of_agent BOOLEAN NOT NULL,
    -- What it counts against the limit: nothing, once it is recorded.
    size BIGINT NOT NULL,
    arrived_at BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    spans BYTEA NOT NULL,
    PRIMARY KEY (trace, digest)
);
CREATE INDEX trace_pieces_by_due ON trace_pieces (due_at, namespace);
CREATE INDEX trace_pieces_by_namespace ON trace_pieces (namespace, due_at, repo);
CREATE INDEX trace_pieces_by_token ON trace_pieces (namespace, token_id, size) WHERE size > 0;

-- As at the end of 0001_catalog.sql.
ALTER TABLE trace_pieces ALTER trace SET STATISTICS 0, ALTER digest SET STATISTICS 0,
    ALTER namespace SET STATISTICS 0, ALTER repo SET STATISTICS 0, ALTER due_at SET STATISTICS 0;
