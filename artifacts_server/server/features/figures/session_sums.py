"""Sums over whole sessions. A filter chooses a session by any of its runs, and all its runs then count."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from artifacts_server.common.intervals import Sample
from artifacts_server.server.features.runs.sql import prices, run_lists, run_stats, runs
from artifacts_server.server.features.runs.sql.run_lists import Position, RunFilter
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.run_queries import SessionSummary

RUNS_AT_ONCE = 500
MAX_RUNS_PASSED = 20_000
"""The most runs that one page passes over. The page then ends early, with a cursor."""

# Each measure of a session, or NULL if it has none. A cost that is only partly known would lower the mean.
_MEASURES = {
    "right": "CASE said WHEN 'right' THEN 1 WHEN 'wrong' THEN 0 END",
    "failed": "CASE WHEN failed > 0 THEN 1 ELSE 0 END",
    "cost_usd": "CASE WHEN unpriced = 0 THEN cost_usd END",
    "tokens": "nullif(input_tokens + output_tokens, 0)",
    "duration_ms": "duration_us / 1000.0",
}
SHARES = ("right", "failed")
_SUMS = {
    "runs": "count(*)",
    "failed": "count(*) FILTER (WHERE status = 'error')",
    "input_tokens": "coalesce(sum(input_tokens), 0)",
    "output_tokens": "coalesce(sum(output_tokens), 0)",
    "cost_usd": prices.COST,
    "estimated": prices.ESTIMATED,
    "unpriced": prices.UNPRICED,
    "duration_us": "sum(duration_us)",
}
_FOR_A_LIST = {
    "failed_calls": "coalesce(sum(failed_calls), 0)",
    "cached_tokens": "coalesce(sum(cached_tokens), 0)",
    "memory": "replace(max(memory), 'drawn', 'shown')",
    "last": "max(seq)",
    "asking": """min(seq) FILTER (WHERE instr(context, '"question":') > 0)""",
    "answering": """max(seq) FILTER (WHERE instr(context, '"answer":') > 0)""",
}
# A run with no session is named by its `seq`.
_SESSION = (
    "runs.repo_id AS in_repo, runs.session AS named, "
    "CASE WHEN runs.session IS NULL THEN runs.seq END AS alone"
)


class Measured(NamedTuple):
    """The sessions that share one value of a key."""

    key: Any
    sessions: int
    estimated: int
    unpriced: int
    samples: dict[str, Sample]


def _summed(sums: dict[str, str]) -> str:
    """Gives the SQL for the sums of each row of `chosen`, which has a `key`, a session and its verdict."""
    columns = ", ".join(f"{sql} AS {name}" for name, sql in sums.items())
    return " UNION ALL ".join(
        f"SELECT key, max(said) AS said, {columns} FROM chosen CROSS JOIN runs ON {members} {prices.JOIN} "
        f"WHERE {kind} IS NOT NULL AND {run_lists.IS_COUNTED} GROUP BY key, {group}"
        for kind, members, group in (
            ("named", "repo_id = in_repo AND session = named", "in_repo, named"),
            ("alone", "seq = alone", "alone"),
        )
    )


def measure(tx: Transaction, selection: Selection, only: RunFilter, by: str, limit: int) -> list[Measured]:
    """Measures the sessions under each value of `by`. One counts under each value that its runs have."""
    [key], key_values, source, _ = run_stats.grouping(tx, selection, only, [by])
    verdict, for_verdict = run_lists.session_verdict(tx, only)
    chosen = f"SELECT DISTINCT {key} AS key, {_SESSION}, {verdict} AS said {source.sql} AND {key} IS NOT NULL"
    each = ", ".join(f"CAST({sql} AS DOUBLE PRECISION) AS its_{name}" for name, sql in _MEASURES.items())
    powers = ", ".join(f"count({x}), sum({x}), sum({x} * {x})" for x in map("its_{}".format, _MEASURES))
    rows = tx.rows_with(
        prices.table(tx, selection.namespace),
        f", chosen AS ({chosen}) SELECT key, count(*), count(*) FILTER (WHERE estimated > 0), "
        f"count(*) FILTER (WHERE unpriced > 0), {powers} "
        f"FROM (SELECT key, estimated, unpriced, {each} FROM ({_summed(_SUMS)}) AS summed) AS measured "
        "GROUP BY key LIMIT ?",
        *key_values,
        *for_verdict,
        *source.values,
        *key_values,
        limit,
    )
    return [
        Measured(key, sessions, estimated, unpriced, dict(_samples(sums)))
        for key, sessions, estimated, unpriced, *sums in rows
    ]


def _samples(sums: Sequence[Any]) -> Iterator[tuple[str, Sample]]:
    for place, name in enumerate(_MEASURES):
        yield name, Sample._make(each or 0 for each in sums[3 * place : 3 * place + 3])


def page(
    tx: Transaction, selection: Selection, only: RunFilter, cursor: Position | None, limit: int
) -> tuple[list[SessionSummary], Position | None]:
    """Lists sessions by their newest run that passes the filter, and gives the position to go on from."""
    newest: list[int] = []
    seen: set[tuple[str, str]] = set()
    reached, columns = cursor, "listed_at, seq, runs.repo_id, session"
    for turn in range(MAX_RUNS_PASSED // RUNS_AT_ONCE):
        wanted = RUNS_AT_ONCE if turn else limit + 1
        rows = run_lists.columns_of_page(tx, columns, selection, only, reached, wanted)
        if cursor:
            seen |= _listed_before(tx, selection, only, {row[2:] for row in rows if row[3]} - seen, cursor)
        for listed_at, seq, repo_id, session in rows:
            if not session or (repo_id, session) not in seen:
                if len(newest) == limit:
                    return _summaries(tx, selection, only, newest), reached
                newest.append(seq)
                seen.add((repo_id, session))
            reached = listed_at, seq
        if len(rows) < wanted:
            return _summaries(tx, selection, only, newest), None
    return _summaries(tx, selection, only, newest), reached


def _listed_before(
    tx: Transaction, selection: Selection, only: RunFilter, sessions: set[tuple[str, str]], cursor: Position
) -> set[tuple[str, str]]:
    """Picks the sessions that an earlier page has listed."""
    if not sessions:
        return set()
    start = "given CROSS JOIN runs ON repo_id = column1 AND session = column2"
    source = run_lists.source(tx, selection, only, start=start)
    sql = (
        f"SELECT DISTINCT column1, column2 {source.sql} "
        f"AND ({', '.join(source.order)}) >= ({marks(source.order)})"
    )
    return {*tx.rows_with([*sessions], sql, *source.values, *cursor[-len(source.order) :])}


def _summaries(
    tx: Transaction, selection: Selection, only: RunFilter, seqs: Sequence[int]
) -> list[SessionSummary]:
    """Sums up the sessions of these runs."""
    verdict, for_verdict = run_lists.session_verdict(tx, only)
    chosen = (
        f"SELECT seq AS key, {_SESSION}, {verdict} AS said {runs.WITH_REPOS} WHERE seq IN ({marks(seqs)})"
    )
    sums = _SUMS | _FOR_A_LIST
    rows = tx.rows_with(
        prices.table(tx, selection.namespace), f", chosen AS ({chosen}) {_summed(sums)}", *for_verdict, *seqs
    )
    summed = {seq: dict(zip(("verdict", *sums), row, strict=True)) for seq, *row in rows}
    steps = {each[name] for each in summed.values() for name in ("last", "asking", "answering")} - {None}
    sql = (
        "SELECT seq, name, session, sha, execution_id, at, context FROM given CROSS JOIN runs "
        "ON seq = column1 "
        "CROSS JOIN repos ON id = repo_id WHERE TRUE"
    )
    by_seq = {seq: row for seq, *row in tx.rows_given([*zip(steps)], sql)}

    def summary(fields: dict[str, Any]) -> SessionSummary:
        repo, session, sha, execution_id, at, _ = by_seq[fields["last"]]
        question, answer = (
            fields[step] and json.loads(by_seq[fields[step]][-1]).get(name)
            for step, name in (("asking", "question"), ("answering", "answer"))
        )
        cost, duration = fields.pop("cost_usd"), fields["duration_us"]
        return SessionSummary(
            repo=repo,
            session=session,
            sha=sha,
            execution_id=execution_id,
            at=from_epoch_ms(at),
            question=question,
            answer=answer,
            cost_usd=cost and round(cost, 10),
            duration_ms=duration and duration / 1000,
            **fields,
        )

    return [summary(summed[seq]) for seq in seqs if seq in summed]
