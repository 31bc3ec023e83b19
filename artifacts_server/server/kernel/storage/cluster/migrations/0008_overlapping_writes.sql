-- Two nodes may bring the same new shape at once.
DROP INDEX shapes_by_text;
ALTER TABLE shapes ADD CONSTRAINT shapes_by_text EXCLUDE USING hash (text WITH =);

-- Runs no longer commit in the order of their numbers, so a queue replaces the text index's watermark.
CREATE TABLE unindexed_runs (run_seq BIGINT PRIMARY KEY)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
INSERT INTO unindexed_runs SELECT seq FROM runs WHERE seq > (SELECT seq FROM run_texts_progress);
DROP TABLE run_texts_progress;
CREATE FUNCTION queue_for_index() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO unindexed_runs SELECT seq FROM new_runs;
    RETURN NULL;
END $$;
CREATE TRIGGER queue_for_index AFTER INSERT ON runs REFERENCING NEW TABLE AS new_runs
    FOR EACH STATEMENT EXECUTE FUNCTION queue_for_index();

-- It lasts until the commit, so whatever is numbered under it becomes visible in the order of its numbers.
CREATE FUNCTION take_tail_lock() RETURNS VOID LANGUAGE sql AS 'SELECT pg_advisory_xact_lock(8418, 3)';

-- A whole transaction in one call, so that no pause of a node falls under a lock. optimistic.py makes the plan.
-- Each step is a statement around the rows of the parts that are not lost yet. Part 0 stands for all of them.
CREATE PROCEDURE apply_write(
    plan JSONB, INOUT lost INTEGER[], INOUT under_keys DOUBLE PRECISION, INOUT under_tail DOUBLE PRECISION
) LANGUAGE plpgsql AS $$
DECLARE
    step JSONB;
    listed TEXT;
    numbers BIGINT[];
    failed INTEGER[];
    keys_at TIMESTAMPTZ;
    tail_at TIMESTAMPTZ;
BEGIN
    lost := '{}';
    IF plan -> 'keys' = 'null' THEN
        PERFORM pg_advisory_xact_lock(8418, 0);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(8418, 0);
        PERFORM pg_advisory_xact_lock(8419, key::INTEGER) FROM jsonb_array_elements_text(plan -> 'keys') AS key;
    END IF;
    keys_at := clock_timestamp();
    numbers := ARRAY(SELECT nextval(name::REGCLASS) FROM jsonb_array_elements_text(plan -> 'sequences') AS name);
    FOR step IN SELECT jsonb_array_elements(plan -> 'steps') LOOP
        SELECT string_agg(entry ->> 1, ',') INTO listed FROM jsonb_array_elements(step -> 'rows') AS entry
        WHERE (entry ->> 0)::INTEGER <> ALL (lost);
        CONTINUE WHEN listed IS NULL;
        IF (step -> 'is_ordered')::BOOLEAN AND tail_at IS NULL THEN
            PERFORM take_tail_lock();
            tail_at := clock_timestamp();
        END IF;
        IF (step -> 'is_guard')::BOOLEAN THEN
            EXECUTE (step ->> 'before') || listed || (step ->> 'after') INTO failed;
            lost := lost || failed;
            EXIT WHEN 0 = ANY (lost);
        ELSE
            EXECUTE (step ->> 'before') || listed || (step ->> 'after') USING numbers;
        END IF;
    END LOOP;
    IF 0 = ANY (lost) THEN ROLLBACK; ELSE COMMIT; END IF;
    under_keys := extract(epoch FROM clock_timestamp() - keys_at);
    under_tail := coalesce(extract(epoch FROM clock_timestamp() - tail_at), 0);
END $$;
