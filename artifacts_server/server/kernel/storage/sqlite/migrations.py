"""The SQLite catalog's schema, as numbered migrations. A released migration is never edited."""

import re
import secrets

from sqlite_utils import Database, Migrations

from artifacts_server.common.clock import now_ms

migrations = Migrations("catalog")


def _execute(db: Database, script: str) -> None:
    # executescript() would commit, and a migration has to be all or nothing.
    for statement in script.split(";"):
        db.conn.execute(statement)


@migrations(name="0001_repos")
def _repos(db: Database) -> None:
    _execute(
        db,
        """
        CREATE TABLE instance (id TEXT NOT NULL);

        CREATE TABLE namespaces (
            name TEXT COLLATE NOCASE PRIMARY KEY,
            jurisdiction TEXT NOT NULL,
            repo_count INTEGER NOT NULL,
            created_at INTEGER NOT NULL,
            updated_at INTEGER NOT NULL
        ) WITHOUT ROWID;

        CREATE TABLE repos (
            id TEXT PRIMARY KEY,
            namespace TEXT COLLATE NOCASE NOT NULL,
            name TEXT COLLATE NOCASE NOT NULL,
            description TEXT,
            head BLOB NOT NULL,
            read_only INTEGER NOT NULL,
            source TEXT,
            created_at INTEGER NOT NULL,
            updated_at INTEGER NOT NULL,
            last_push_at INTEGER NOT NULL,
            version INTEGER NOT NULL,
            size INTEGER NOT NULL,
            new_packs INTEGER NOT NULL,
            family TEXT,
            generation INTEGER NOT NULL
        ) WITHOUT ROWID;
        CREATE INDEX repos_by_family ON repos (family) WHERE family IS NOT NULL;
        CREATE UNIQUE INDEX repos_by_name ON repos (namespace, name);
        CREATE INDEX repos_by_creation ON repos (namespace, created_at);
        CREATE INDEX repos_by_update ON repos (namespace, updated_at);
        CREATE INDEX repos_by_push ON repos (namespace, last_push_at);

        CREATE TABLE vacated_names (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            repo_id TEXT NOT NULL,
            namespace TEXT NOT NULL,
            name TEXT NOT NULL
        );

        CREATE TABLE refs (
            repo_id TEXT NOT NULL,
            name BLOB NOT NULL,
            target TEXT NOT NULL,
            peeled TEXT,
            PRIMARY KEY (repo_id, name)
        ) WITHOUT ROWID;

        CREATE TABLE packs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            size INTEGER NOT NULL,
            objects INTEGER NOT NULL,
            file TEXT,
            released_at INTEGER,
            listing BLOB,
            data BLOB
        );
        CREATE UNIQUE INDEX packs_by_file ON packs (file) WHERE file IS NOT NULL;
        CREATE INDEX packs_by_release ON packs (released_at) WHERE released_at IS NOT NULL;

        CREATE TABLE repo_packs (
            repo_id TEXT NOT NULL,
            pack_id INTEGER NOT NULL,
            PRIMARY KEY (repo_id, pack_id)
        ) WITHOUT ROWID;
        CREATE INDEX repo_packs_by_pack ON repo_packs (pack_id);

        CREATE TABLE signing_keys (
            id TEXT PRIMARY KEY,
            secret BLOB NOT NULL,
            created_at INTEGER NOT NULL,
            retired_at INTEGER
        );

        CREATE TABLE tokens (
            id TEXT PRIMARY KEY,
            namespace TEXT COLLATE NOCASE NOT NULL,
            pattern TEXT COLLATE NOCASE NOT NULL,
            repo_id TEXT,
            scope TEXT NOT NULL,
            examples TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            expires_at INTEGER NOT NULL,
            revoked_at INTEGER,
            minted_by TEXT NOT NULL,
            key_id TEXT NOT NULL,
            digest BLOB NOT NULL
        ) WITHOUT ROWID;
        CREATE INDEX tokens_by_repo ON tokens (namespace, repo_id, pattern);
        CREATE INDEX tokens_by_expiry ON tokens (expires_at)
        """,
    )
    db.conn.execute("INSERT INTO instance VALUES (?)", [secrets.token_hex(16)])


@migrations(name="0002_memory")
def _memory(db: Database) -> None:
    _execute(
        db,
        """
        CREATE TABLE runs (
            seq INTEGER PRIMARY KEY AUTOINCREMENT,
            repo_id TEXT NOT NULL,
            namespace TEXT COLLATE NOCASE NOT NULL,
            sha TEXT NOT NULL,
            execution_id TEXT NOT NULL,
            status TEXT NOT NULL,
            intent TEXT NOT NULL,
            at INTEGER NOT NULL,
            connectors TEXT NOT NULL,
            digest BLOB,
            origin INTEGER
        );
        CREATE INDEX runs_by_repo ON runs (repo_id);
        CREATE INDEX runs_by_execution ON runs (repo_id, execution_id, status);
        CREATE UNIQUE INDEX runs_by_commit ON runs (repo_id, sha);
        CREATE INDEX runs_by_time ON runs (namespace, at);
        CREATE INDEX runs_by_origin ON runs (origin) WHERE origin IS NOT NULL;

        CREATE VIRTUAL TABLE run_texts USING fts5 (text, tokenize = 'porter unicode61', columnsize = 0);
        CREATE TABLE run_texts_progress (seq INTEGER NOT NULL);
        INSERT INTO run_texts_progress VALUES (0);

        CREATE TABLE lineage (
            parent_repo_id TEXT NOT NULL,
            parent_prefix TEXT NOT NULL,
            run_seq INTEGER NOT NULL,
            PRIMARY KEY (parent_repo_id, parent_prefix, run_seq)
        ) WITHOUT ROWID;
        CREATE INDEX lineage_by_run ON lineage (run_seq);

        CREATE TABLE shapes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            text TEXT NOT NULL UNIQUE,
            model TEXT NOT NULL,
            vector BLOB
        );
        CREATE INDEX shapes_by_model ON shapes (model);

        CREATE TABLE examples (
            id TEXT PRIMARY KEY,
            namespace TEXT COLLATE NOCASE NOT NULL,
            scope TEXT NOT NULL,
            task TEXT NOT NULL,
            question TEXT NOT NULL,
            shape_id INTEGER NOT NULL,
            repo_id TEXT NOT NULL,
            sha TEXT NOT NULL,
            execution_id TEXT,
            ok INTEGER NOT NULL,
            created_at INTEGER NOT NULL,
            language TEXT NOT NULL,
            code TEXT NOT NULL
        );
        CREATE INDEX examples_by_scope ON examples (namespace, scope, id);
        CREATE INDEX examples_by_commit ON examples (repo_id, sha, task);
        CREATE INDEX examples_by_shape ON examples (shape_id);

        CREATE TABLE example_changes (
            seq INTEGER PRIMARY KEY AUTOINCREMENT,
            namespace TEXT COLLATE NOCASE NOT NULL,
            scope TEXT NOT NULL,
            example_id TEXT NOT NULL
        )
        """,
    )


@migrations(name="0003_events")
def _events(db: Database) -> None:
    _execute(
        db,
        """
        CREATE TABLE shallow_roots (
            repo_id TEXT NOT NULL,
            sha TEXT NOT NULL,
            PRIMARY KEY (repo_id, sha)
        ) WITHOUT ROWID;

        CREATE TABLE former_names (
            namespace TEXT COLLATE NOCASE NOT NULL,
            name TEXT COLLATE NOCASE NOT NULL,
            repo_id TEXT NOT NULL,
            PRIMARY KEY (namespace, name, repo_id)
        ) WITHOUT ROWID;
        CREATE INDEX former_names_by_repo ON former_names (repo_id);

        CREATE TABLE events (
            seq INTEGER PRIMARY KEY AUTOINCREMENT,
            namespace TEXT COLLATE NOCASE NOT NULL,
            repo_id TEXT,
            repo_name TEXT COLLATE NOCASE NOT NULL,
            type TEXT NOT NULL,
            at INTEGER NOT NULL,
            token_id TEXT NOT NULL,
            details TEXT NOT NULL
        );
        CREATE INDEX events_by_namespace ON events (namespace);
        CREATE INDEX events_by_repo ON events (repo_id);
        CREATE TABLE events_expired (seq INTEGER NOT NULL);
        INSERT INTO events_expired VALUES (0);

        CREATE TABLE webhooks (
            id TEXT PRIMARY KEY,
            namespace TEXT COLLATE NOCASE NOT NULL,
            pattern TEXT COLLATE NOCASE NOT NULL,
            repo_id TEXT,
            types TEXT NOT NULL,
            url TEXT NOT NULL,
            secret TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            position INTEGER NOT NULL,
            failures INTEGER NOT NULL,
            retry_at INTEGER NOT NULL,
            last_error TEXT,
            skipped INTEGER NOT NULL
        )
        """,
    )


@migrations(name="0004_trust")
def _trust(db: Database) -> None:
    """PostgreSQL's 0002_trust.sql does the same, and gives the reason for each step.

    Here the text index also leaves the catalog, for a file of its own.
    """
    _execute(
        db,
        """
        ALTER TABLE runs ADD listed_at INTEGER NOT NULL DEFAULT 0;
        DROP INDEX runs_by_time;
        UPDATE runs SET listed_at = min(at, coalesce((SELECT updated_at FROM repos WHERE id = repo_id), at));
        CREATE INDEX runs_by_time ON runs (namespace, listed_at);

        UPDATE runs SET digest = NULL WHERE repo_id IN (SELECT id FROM repos WHERE generation > 0);
        CREATE TABLE purged_runs (
            repo_id TEXT NOT NULL,
            execution_digest BLOB NOT NULL,
            kept_sha TEXT NOT NULL,
            PRIMARY KEY (repo_id, execution_digest, kept_sha)
        ) WITHOUT ROWID;
        CREATE TABLE erasures (
            repo_id TEXT NOT NULL,
            generation INTEGER NOT NULL,
            PRIMARY KEY (repo_id, generation)
        ) WITHOUT ROWID;
        INSERT INTO erasures SELECT id, generation FROM repos WHERE generation > 0;

        DROP TABLE run_texts;
        DROP TABLE run_texts_progress;
        CREATE TABLE dropped_texts (id INTEGER PRIMARY KEY);

        ALTER TABLE lineage RENAME TO old_lineage;
        CREATE TABLE lineage (
            parent_repo_id TEXT NOT NULL,
            parent_prefix TEXT NOT NULL,
            repo_id TEXT NOT NULL,
            sha TEXT NOT NULL,
            PRIMARY KEY (parent_repo_id, parent_prefix, repo_id, sha)
        ) WITHOUT ROWID;
        INSERT INTO lineage SELECT parent_repo_id, parent_prefix, repo_id, sha
            FROM old_lineage JOIN runs ON seq = run_seq WHERE NOT EXISTS (
                SELECT 1 FROM repos WHERE id = parent_repo_id AND repos.namespace != runs.namespace
            );
        DROP TABLE old_lineage;
        CREATE INDEX lineage_by_run ON lineage (repo_id, sha);
        CREATE TABLE former_commits (
            repo_id TEXT NOT NULL,
            sha TEXT NOT NULL,
            successor TEXT NOT NULL,
            PRIMARY KEY (repo_id, sha)
        ) WITHOUT ROWID;

        ALTER TABLE examples ADD marked_by TEXT;
        ALTER TABLE examples ADD marked_scope TEXT;
        ALTER TABLE examples ADD marked_at INTEGER;
        UPDATE examples SET marked_scope = 'admin' WHERE NOT ok AND NOT EXISTS (
            SELECT 1 FROM runs WHERE runs.repo_id = examples.repo_id AND runs.sha = examples.sha
            AND status IN ('error', 'rejected')
        );

        ALTER TABLE webhooks ADD makers TEXT NOT NULL DEFAULT '';
        ALTER TABLE webhooks ADD disabled INTEGER NOT NULL DEFAULT 0;

        CREATE TABLE ended_sessions (digest BLOB PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID
        """,
    )


@migrations(name="0005_context")
def _context(db: Database) -> None:
    """PostgreSQL's 0003_context.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        ALTER TABLE repos ADD runs_branch TEXT;

        ALTER TABLE runs ADD is_tagged INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE runs ADD duration_us INTEGER;
        ALTER TABLE runs ADD verdict TEXT;
        ALTER TABLE runs ADD judged_by TEXT;
        ALTER TABLE runs ADD judged_scope TEXT;
        ALTER TABLE runs ADD judged_at INTEGER;
        ALTER TABLE runs ADD calls INTEGER;
        ALTER TABLE runs ADD failed_calls INTEGER;
        ALTER TABLE runs ADD input_tokens INTEGER;
        ALTER TABLE runs ADD output_tokens INTEGER;
        ALTER TABLE runs ADD cost_usd REAL;
        ALTER TABLE runs ADD session TEXT;
        ALTER TABLE runs ADD model TEXT;
        ALTER TABLE runs ADD labels TEXT;
        ALTER TABLE runs ADD by_connector TEXT;
        ALTER TABLE runs ADD by_method TEXT;
        ALTER TABLE runs ADD branch TEXT;
        ALTER TABLE runs ADD failures TEXT;
        ALTER TABLE runs ADD error TEXT;
        ALTER TABLE runs ADD note TEXT;
        ALTER TABLE runs ADD context TEXT;
        CREATE INDEX runs_untagged ON runs (namespace) WHERE NOT is_tagged;

        CREATE TABLE run_tags (
            tag INTEGER NOT NULL,
            run_listed_at INTEGER NOT NULL,
            run_seq INTEGER NOT NULL,
            PRIMARY KEY (tag, run_listed_at, run_seq)
        ) WITHOUT ROWID
        """,
    )


@migrations(name="0006_learning")
def _learning(db: Database) -> None:
    """PostgreSQL's 0004_learning.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        CREATE TABLE example_features (
            example_id TEXT PRIMARY KEY,
            terms BLOB,
            literals BLOB,
            program BLOB
        );
        INSERT INTO example_features (example_id) SELECT id FROM examples ORDER BY id;
        CREATE INDEX example_features_waiting ON example_features (example_id) WHERE program IS NULL;

        ALTER TABLE lineage ADD place INTEGER NOT NULL DEFAULT 1;

        CREATE TABLE example_outcomes (
            example_id TEXT NOT NULL,
            trial INTEGER NOT NULL,
            execution INTEGER NOT NULL,
            step INTEGER NOT NULL,
            place INTEGER NOT NULL,
            verdict TEXT NOT NULL,
            PRIMARY KEY (example_id, trial, execution)
        ) WITHOUT ROWID;
        CREATE INDEX example_outcomes_by_execution ON example_outcomes (execution);

        CREATE TABLE example_records (
            example_id TEXT PRIMARY KEY,
            times_right INTEGER NOT NULL,
            times_wrong INTEGER NOT NULL,
            credit INTEGER NOT NULL,
            blame INTEGER NOT NULL
        ) WITHOUT ROWID
        """,
    )


@migrations(name="0007_traces")
def _traces(db: Database) -> None:
    """PostgreSQL's 0005_traces.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        CREATE TABLE trace_pieces (
            trace TEXT NOT NULL,
            digest TEXT NOT NULL,
            namespace TEXT NOT NULL COLLATE NOCASE,
            repo TEXT NOT NULL COLLATE NOCASE,
            trace_id TEXT NOT NULL,
            token_id TEXT NOT NULL,
            state TEXT NOT NULL,
            may_end INTEGER NOT NULL,
            is_of_agent INTEGER NOT NULL,
            size INTEGER NOT NULL,
            arrived_at INTEGER NOT NULL,
            due_at INTEGER NOT NULL,
            spans BLOB NOT NULL,
            PRIMARY KEY (trace, digest)
        );
        CREATE INDEX trace_pieces_by_due ON trace_pieces (due_at, namespace);
        CREATE INDEX trace_pieces_by_namespace ON trace_pieces (namespace, due_at, repo);
        CREATE INDEX trace_pieces_by_token ON trace_pieces (namespace, token_id, size) WHERE size > 0
        """,
    )


@migrations(name="0008_sharing")
def _sharing(db: Database) -> None:
    """PostgreSQL's 0006_sharing.sql does the same, and gives the reasons."""
    now = now_ms()
    _execute(
        db,
        f"""
        ALTER TABLE namespaces ADD used_bytes INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE namespaces ADD max_bytes INTEGER;
        ALTER TABLE namespaces ADD max_repos INTEGER;
        ALTER TABLE namespaces ADD writes_per_minute INTEGER;
        ALTER TABLE namespaces ADD keep_runs_days REAL;
        UPDATE namespaces
            SET used_bytes = (SELECT coalesce(sum(size), 0) FROM repos WHERE namespace = namespaces.name);
        CREATE INDEX namespaces_with_retention ON namespaces (name) WHERE keep_runs_days IS NOT NULL;

        ALTER TABLE tokens ADD label TEXT;
        ALTER TABLE tokens ADD limits TEXT NOT NULL DEFAULT '[]';
        CREATE TABLE repo_makers (
            maker TEXT NOT NULL,
            repo_id TEXT NOT NULL,
            PRIMARY KEY (maker, repo_id)
        ) WITHOUT ROWID;
        CREATE INDEX repo_makers_by_repo ON repo_makers (repo_id);

        ALTER TABLE repos ADD expires_at INTEGER;
        CREATE INDEX repos_by_expiry ON repos (expires_at) WHERE expires_at IS NOT NULL;

        CREATE TABLE displacements (
            repo_id TEXT PRIMARY KEY,
            first_at INTEGER NOT NULL,
            last_at INTEGER NOT NULL
        ) WITHOUT ROWID;
        CREATE INDEX displacements_by_age ON displacements (first_at);
        INSERT INTO displacements SELECT id, {now}, {now} FROM repos;

        ALTER TABLE runs ADD received_at INTEGER NOT NULL DEFAULT {now};
        CREATE TABLE expired_runs (
            repo_id TEXT NOT NULL,
            run_digest BLOB NOT NULL,
            sha TEXT NOT NULL,
            PRIMARY KEY (repo_id, run_digest, sha)
        ) WITHOUT ROWID;

        CREATE TABLE issuers (
            id TEXT PRIMARY KEY,
            namespace TEXT NOT NULL COLLATE NOCASE,
            created_at INTEGER NOT NULL,
            created_by TEXT NOT NULL,
            terms TEXT NOT NULL
        );
        CREATE INDEX issuers_by_namespace ON issuers (namespace)
        """,
    )


@migrations(name="0009_workspaces")
def _workspaces(db: Database) -> None:
    """PostgreSQL's 0007_workspaces.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        ALTER TABLE tokens ADD refs TEXT;
        ALTER TABLE repos ADD protected TEXT;
        ALTER TABLE repos ADD lfs_size INTEGER NOT NULL DEFAULT 0;

        CREATE TABLE lfs_objects (
            repo_id TEXT NOT NULL,
            oid TEXT NOT NULL,
            size INTEGER NOT NULL,
            file TEXT NOT NULL,
            wanted_at INTEGER NOT NULL,
            PRIMARY KEY (repo_id, oid)
        ) WITHOUT ROWID;
        CREATE INDEX lfs_objects_by_file ON lfs_objects (file);
        CREATE TABLE released_lfs_files (file TEXT PRIMARY KEY, released_at INTEGER NOT NULL) WITHOUT ROWID;

        CREATE TABLE upstreams (
            repo_id TEXT PRIMARY KEY,
            id TEXT NOT NULL,
            namespace TEXT NOT NULL COLLATE NOCASE,
            url TEXT NOT NULL,
            sealed_credentials TEXT,
            refs TEXT NOT NULL,
            direction TEXT NOT NULL,
            every INTEGER,
            makers TEXT NOT NULL,
            next_at INTEGER,
            failures INTEGER NOT NULL,
            last_sync TEXT
        );
        CREATE INDEX upstreams_by_due ON upstreams (next_at) WHERE next_at IS NOT NULL;
        CREATE INDEX upstreams_by_namespace ON upstreams (namespace)
        """,
    )


def _drop_columns(db: Database, table: str, names: list[str]) -> None:
    """Copies the table once without them. DROP COLUMN needs SQLite 3.35, and copies it for each column."""
    schema = db.conn.execute("SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql NOT NULL", [table])
    create, *indexes = sorted((sql for (sql,) in schema), key=lambda sql: "CREATE TABLE" not in sql)
    kept = ", ".join(column.name for column in db.table(table).columns if column.name not in names)
    db.conn.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    db.conn.execute(re.sub(rf", (?:{'|'.join(names)}) \w+", "", create))
    db.conn.execute("UPDATE sqlite_sequence SET name = ? WHERE name = ?", [table, f"old_{table}"])
    db.conn.execute(f"INSERT INTO {table} SELECT {kept} FROM old_{table}")
    _execute(db, ";".join([f"DROP TABLE old_{table}", *indexes]))


@migrations(name="0010_judgements")
def _judgements(db: Database) -> None:
    """PostgreSQL's 0009_judgements.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        CREATE TABLE judgements (
            repo_id TEXT NOT NULL,
            name TEXT NOT NULL,
            subject TEXT NOT NULL,
            said TEXT,
            judged_by TEXT,
            judged_scope TEXT NOT NULL,
            judged_at INTEGER,
            note TEXT,
            PRIMARY KEY (repo_id, name, subject)
        ) WITHOUT ROWID;
        CREATE INDEX judgements_by_name ON judgements (name);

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
            FROM examples WHERE marked_scope IS NOT NULL
        """,
    )
    _drop_columns(db, "runs", ["judged_by", "judged_scope", "judged_at", "note"])
    _drop_columns(db, "examples", ["marked_by", "marked_scope", "marked_at"])
    _execute(
        db,
        """
        CREATE INDEX runs_by_session ON runs (repo_id, session) WHERE session IS NOT NULL;

        ALTER TABLE lineage ADD scopes TEXT;

        ALTER TABLE repos ADD parent_id TEXT;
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

        ALTER TABLE upstreams ADD pushed TEXT
        """,
    )


@migrations(name="0011_purged_texts")
def _purged_texts(db: Database) -> None:
    """PostgreSQL's 0010_purged_texts.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        CREATE TABLE purged_texts (
            namespace TEXT COLLATE NOCASE NOT NULL,
            repo_id TEXT NOT NULL,
            pattern TEXT NOT NULL,
            length INTEGER NOT NULL,
            hint INTEGER NOT NULL,
            digest BLOB NOT NULL,
            is_short INTEGER NOT NULL,
            PRIMARY KEY (namespace, repo_id, digest)
        ) WITHOUT ROWID;
        ALTER TABLE namespaces ADD purged_at INTEGER NOT NULL DEFAULT 0
        """,
    )


@migrations(name="0012_example_texts")
def _example_texts(db: Database) -> None:
    """PostgreSQL's 0011_example_texts.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        CREATE TABLE example_texts (example_id TEXT PRIMARY KEY, method TEXT NOT NULL);
        CREATE TABLE example_scopes (
            namespace TEXT COLLATE NOCASE NOT NULL,
            scope TEXT NOT NULL,
            shows_values INTEGER NOT NULL,
            PRIMARY KEY (namespace, scope)
        ) WITHOUT ROWID;

        ALTER TABLE examples ADD earlier TEXT;
        ALTER TABLE examples ADD gave_up INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE examples ADD expired_as TEXT;

        ALTER TABLE example_features ADD negated BLOB;
        ALTER TABLE example_features ADD tools TEXT;
        DROP INDEX example_features_waiting;
        CREATE INDEX example_features_waiting ON example_features (example_id) WHERE tools IS NULL
        """,
    )


@migrations(name="0013_figures")
def _figures(db: Database) -> None:
    """PostgreSQL's 0012_figures.sql does the same, and gives the reasons."""
    _execute(
        db,
        """
        ALTER TABLE runs ADD cached_tokens INTEGER;
        ALTER TABLE runs ADD error_kind TEXT;
        ALTER TABLE runs ADD memory TEXT;
        UPDATE runs SET cached_tokens = json_extract(context, '$.usage.cached_tokens')
            WHERE instr(context, '"cached_tokens"') > 0;
        UPDATE runs SET memory = 'shown' WHERE (repo_id, sha) IN (SELECT repo_id, sha FROM lineage);

        UPDATE runs SET is_tagged = FALSE, calls = NULL
            WHERE status = 'error' OR error IS NOT NULL OR failed_calls > 0;
        DELETE FROM run_tags WHERE run_seq IN (SELECT seq FROM runs WHERE NOT is_tagged);

        CREATE INDEX runs_judged ON runs (repo_id, session) WHERE session IS NOT NULL AND verdict IS NOT NULL;
        CREATE INDEX runs_without_cost ON runs (namespace, model)
            WHERE model IS NOT NULL AND cost_usd IS NULL;

        CREATE TABLE recalls (
            namespace TEXT COLLATE NOCASE NOT NULL,
            repo TEXT COLLATE NOCASE NOT NULL,
            session BLOB NOT NULL,
            memory TEXT NOT NULL,
            shown TEXT NOT NULL,
            searched_at INTEGER NOT NULL,
            PRIMARY KEY (namespace, repo, session)
        ) WITHOUT ROWID;
        CREATE INDEX recalls_by_time ON recalls (searched_at);

        ALTER TABLE example_scopes ADD holdout REAL NOT NULL DEFAULT 0;

        CREATE TABLE prices (
            namespace TEXT COLLATE NOCASE NOT NULL,
            model TEXT NOT NULL,
            input REAL NOT NULL,
            cached REAL NOT NULL,
            output REAL NOT NULL,
            PRIMARY KEY (namespace, model)
        ) WITHOUT ROWID
        """,
    )


@migrations(name="0014_confidence")
def _confidence(db: Database) -> None:
    """PostgreSQL's 0013_confidence.sql does the same, and gives the reasons."""
    _execute(db, "ALTER TABLE examples ADD offered_by TEXT; ALTER TABLE example_features ADD attempt BLOB")
