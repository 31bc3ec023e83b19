-- A record's own keys are no longer terms, so every run is indexed again.
DELETE FROM run_texts;
INSERT INTO unindexed_runs SELECT seq FROM runs ON CONFLICT DO NOTHING;
