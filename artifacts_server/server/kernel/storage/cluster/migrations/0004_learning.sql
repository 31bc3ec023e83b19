-- What a search compares, kept so that a scope loads quickly. The server fills these rows in the background.
CREATE TABLE example_features (
    example_id TEXT COLLATE "C" PRIMARY KEY,
    terms BYTEA,
    literals BYTEA,
    program BYTEA
);
INSERT INTO example_features (example_id) SELECT id FROM examples;
CREATE INDEX example_features_waiting ON example_features (example_id) WHERE program IS NULL;

-- Where the example stood among those that the run was shown. Earlier links did not keep that.
ALTER TABLE lineage ADD place BIGINT NOT NULL DEFAULT 1;

-- The verdict of each run that was shown an example. It outlasts its run, as lineage does.
CREATE TABLE example_outcomes (
    example_id TEXT COLLATE "C" NOT NULL,
    trial BIGINT NOT NULL,
    execution BIGINT NOT NULL,
    step BIGINT NOT NULL,
    place BIGINT NOT NULL,
    verdict TEXT NOT NULL,
    PRIMARY KEY (example_id, trial, execution)
);
CREATE INDEX example_outcomes_by_execution ON example_outcomes (execution);

-- The sums of those outcomes.
CREATE TABLE example_records (
    example_id TEXT COLLATE "C" PRIMARY KEY,
    times_right BIGINT NOT NULL,
    times_wrong BIGINT NOT NULL,
    credit BIGINT NOT NULL,
    blame BIGINT NOT NULL
);

-- As at the end of 0001_catalog.sql.
ALTER TABLE example_features ALTER example_id SET STATISTICS 0;
ALTER TABLE example_outcomes ALTER example_id SET STATISTICS 0, ALTER trial SET STATISTICS 0,
    ALTER execution SET STATISTICS 0;
ALTER TABLE example_records ALTER example_id SET STATISTICS 0;
