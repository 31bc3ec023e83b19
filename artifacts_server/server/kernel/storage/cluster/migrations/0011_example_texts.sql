-- The text that an example shows, as JSON. The server makes it for the older examples in the background.
CREATE TABLE example_texts (
    example_id TEXT COLLATE "C" PRIMARY KEY,
    method TEXT NOT NULL
);
ALTER TABLE example_texts ALTER example_id SET STATISTICS 0;

-- A scope with no row has the default settings.
CREATE TABLE example_scopes (
    namespace CITEXT COLLATE "C" NOT NULL,
    scope TEXT COLLATE "C" NOT NULL,
    shows_values BOOLEAN NOT NULL,
    PRIMARY KEY (namespace, scope)
);

-- `expired_as` is what had become of the example's run when retention removed it.
ALTER TABLE examples ADD earlier TEXT, ADD gave_up BOOLEAN NOT NULL DEFAULT FALSE, ADD expired_as TEXT;

-- An example waits to be prepared while `tools` is NULL.
ALTER TABLE example_features ADD negated BYTEA, ADD tools TEXT;
DROP INDEX example_features_waiting;
CREATE INDEX example_features_waiting ON example_features (example_id) WHERE tools IS NULL;
