-- Who judged what, when, how and why. `name` is an execution's id, or an example's.
-- `subject` is 'run' for a verdict on that execution, 'session' for one that it got with its session, and
-- 'example' for a mark. A NULL `said` was taken back, and keeps a merge from bringing an older one.
CREATE TABLE judgements (
    repo_id TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    subject TEXT COLLATE "C" NOT NULL,
    said TEXT,
    judged_by TEXT,
    judged_scope TEXT NOT NULL,
    judged_at BIGINT,
    note TEXT,
    PRIMARY KEY (repo_id, name, subject)
);
CREATE INDEX judgements_by_name ON judgements (name);

-- Judging a session gave all of its steps one time and one token.
INSERT INTO judgements
    SELECT repo_id, execution_id, CASE WHEN min(steps) > 1 THEN 'session' ELSE 'run' END,
        min(verdict), min(judged_by), min(judged_scope), min(judged_at), min(note)
    FROM (
        SELECT runs.*, CASE WHEN session IS NULL THEN 1
            ELSE count(*) FILTER (WHERE status != 'rolled_back')
            OVER (PARTITION BY repo_id, session, judged_by, judged_at) END AS steps
        FROM runs WHERE verdict IS NOT NULL
    ) AS judged GROUP BY repo_id, execution_id;
INSERT INTO judgements
    SELECT repo_id, id, 'example', CASE WHEN ok THEN 'right' ELSE 'wrong' END,
        marked_by, marked_scope, marked_at, NULL
    FROM examples WHERE marked_scope IS NOT NULL;

-- `runs.verdict` and `examples.ok` stay, as copies for filters and searches.
ALTER TABLE runs DROP judged_by, DROP judged_scope, DROP judged_at, DROP note;
ALTER TABLE examples DROP marked_by, DROP marked_scope, DROP marked_at;
CREATE INDEX runs_by_session ON runs (repo_id, session, seq) WHERE session IS NOT NULL;

-- The example scopes of the token that brought the run, each between spaces. NULL stands for all.
ALTER TABLE lineage ADD scopes TEXT;

-- The repo that a fork or a shallow fork was made from. Until now, `source` held only its name at the time.
ALTER TABLE repos ADD parent_id TEXT COLLATE "C";
UPDATE repos SET parent_id = (
    SELECT kin.id FROM repos AS kin
    WHERE (kin.id = repos.family OR kin.family = repos.family) AND kin.id != repos.id
        AND kin.created_at <= repos.created_at
        AND (lower('artifacts:' || kin.namespace || '/' || kin.name) = lower(repos.source) OR EXISTS (
            SELECT 1 FROM former_names AS former WHERE former.repo_id = kin.id
            AND lower('artifacts:' || former.namespace || '/' || former.name) = lower(repos.source)
        ))
    ORDER BY kin.created_at DESC LIMIT 1
) WHERE family IS NOT NULL;
CREATE INDEX repos_by_parent ON repos (parent_id) WHERE parent_id IS NOT NULL;

-- JSON: for each ref, the newest commit that a push has delivered. Retention leaves the later ones.
ALTER TABLE upstreams ADD pushed TEXT;

-- As at the end of 0001_catalog.sql.
ALTER TABLE judgements ALTER repo_id SET STATISTICS 0, ALTER name SET STATISTICS 0,
    ALTER subject SET STATISTICS 0;
ALTER TABLE runs ALTER session SET STATISTICS 0;
