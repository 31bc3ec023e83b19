-- The token that offered an example, so that one token has one vote on a question.
ALTER TABLE examples ADD offered_by TEXT;

-- Short hashes of who made the example's run and how it ended, which its confidence rests on.
ALTER TABLE example_features ADD attempt BYTEA;
