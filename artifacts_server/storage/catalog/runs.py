"""One row per run commit that a repo's refs reach."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog import run_texts
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.transaction import Transaction, batches, marks


class Run(NamedTuple):
    seq: int
    repo_id: str
    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    digest: bytes | None
    """Of the record as it was sent, to tell a retry from a clash. A pushed run has none."""
    repo_name: str


class Carried(NamedTuple):
    """A run as a rewrite of its repo leaves it."""

    seq: int
    sha: str
    origin: int | None
    """Whose indexed text it shares. None has it indexed anew."""
    execution_id: str
    intent: str
    connectors: str


class RunFilter(NamedTuple):
    status: str | None = None
    connector: str | None = None
    words: Sequence[str] = ()


_WITH_REPOS = "FROM runs CROSS JOIN repos ON repos.id = runs.repo_id"
SELECT = (
    "SELECT runs.seq, runs.repo_id, runs.sha, runs.execution_id, runs.status, runs.intent, runs.at, "
    f"runs.digest, repos.name {_WITH_REPOS}"
)
# codemode-git commits a run again when it misses a reply. Only the first is listed.
_NOT_A_REPEAT = (
    "NOT EXISTS (SELECT 1 FROM runs AS first WHERE first.repo_id = runs.repo_id "
    "AND first.execution_id = runs.execution_id AND first.status = runs.status AND first.seq < runs.seq)"
)


def _one(tx: Transaction, condition: str, *values: object) -> Run | None:
    row = tx.row(f"{SELECT} WHERE runs.repo_id = ? AND {condition} LIMIT 1", *values)
    return Run(*row) if row else None


def find(tx: Transaction, repo_id: str, execution_id: str, status: str) -> Run | None:
    return _one(tx, "execution_id = ? AND status = ? ORDER BY seq", repo_id, execution_id, status)


def latest_of_execution(tx: Transaction, repo_id: str, execution_id: str) -> Run | None:
    # The "+" keeps SQLite from walking the whole repo in order to save a sort.
    return _one(tx, f"execution_id = ? AND {_NOT_A_REPEAT} ORDER BY +seq DESC", repo_id, execution_id)


def by_commit(tx: Transaction, repo_id: str, prefix: str) -> Run | None:
    """None also when the prefix fits several."""
    rows = tx.rows(
        f"{SELECT} WHERE runs.repo_id = ? AND sha >= ? AND sha < ? LIMIT 2", repo_id, prefix, prefix + "g"
    )
    return Run(*rows[0]) if len(rows) == 1 else None


def of_repo(tx: Transaction, repo_id: str, only: RunFilter, before: int | None, limit: int) -> list[Run]:
    """In the order of history, newest first."""
    where, values = _filtered(tx, only)
    sql = f"{SELECT} WHERE runs.repo_id = ? AND seq < ? AND {where} ORDER BY seq DESC LIMIT ?"
    return [Run(*row) for row in tx.rows(sql, repo_id, before or 1 << 62, *values, limit)]


def of_namespace(
    tx: Transaction, selection: Selection, only: RunFilter, before: tuple[int, int] | None, limit: int
) -> list[Run]:
    """By the runs' own times, newest first."""
    covered, covered_values = selection.condition("runs.repo_id")
    where, values = _filtered(tx, only)
    # PostgreSQL can go from the words to their runs, and should not read the namespace's index as well.
    table = "repos" if only.words and not tx.is_sqlite else "runs"
    sql = (
        f"{SELECT} WHERE {table}.namespace = ? AND (at, seq) < (?, ?) AND {covered} AND {where} "
        "ORDER BY at DESC, seq DESC LIMIT ?"
    )
    rows = tx.rows(sql, selection.namespace, *before or (1 << 62, 0), *covered_values, *values, limit)
    return [Run(*row) for row in rows]


def newest_times(tx: Transaction, selection: Selection, since: int, limit: int) -> list[tuple[int, str]]:
    """Each run's time and status."""
    covered, values = selection.condition("runs.repo_id")
    where = f"runs.namespace = ? AND at >= ? AND {covered} AND {_NOT_A_REPEAT}"
    sql = f"SELECT at, status {_WITH_REPOS} WHERE {where} ORDER BY at DESC LIMIT ?"
    return tx.rows(sql, selection.namespace, since, *values, limit)


def next_in_repo(tx: Transaction, run: Run) -> Run | None:
    return _one(tx, f"seq > ? AND {_NOT_A_REPEAT} ORDER BY seq", run.repo_id, run.seq)


def _filtered(tx: Transaction, only: RunFilter) -> tuple[str, list[object]]:
    conditions: list[str] = [_NOT_A_REPEAT]
    values: list[object] = []
    if only.status:
        conditions.append("status = ?")
        values.append(only.status)
    if only.connector:
        conditions.append("instr(connectors, ?) > 0")
        values.append(_joined([only.connector]))
    if only.words:
        matching, query = run_texts.holding(tx, only.words)
        conditions.append(f"coalesce(origin, seq) {tx.among(matching)}")
        values.append(query)
    return " AND ".join(conditions), values


def _joined(connectors: Sequence[str]) -> str:
    return "\n" + "".join(f"{name}\n" for name in connectors)


def add(tx: Transaction, run: Run, namespace: str, connectors: Sequence[str]) -> Run:
    seq = tx.insert(
        "seq",
        "INSERT INTO runs (repo_id, sha, execution_id, status, intent, at, digest, namespace, connectors) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(*run[1:-1], namespace, _joined(connectors)),
    )
    return run._replace(seq=seq)


def any_in(tx: Transaction, repo_id: str) -> bool:
    return bool(tx.row("SELECT 1 FROM runs WHERE repo_id = ? LIMIT 1", repo_id))


def copy(tx: Transaction, source_id: str, fork_id: str, namespace: str) -> None:
    kept = "sha, execution_id, status, intent, at, connectors, digest"
    tx.run(
        f"INSERT INTO runs (repo_id, namespace, origin, {kept}) "
        f"SELECT ?, ?, coalesce(origin, seq), {kept} FROM runs WHERE repo_id = ? ORDER BY seq",
        *(fork_id, namespace, source_id),
    )
    tx.run(
        "INSERT INTO lineage SELECT parent_repo_id, parent_prefix, copied.seq FROM runs AS source "
        "CROSS JOIN lineage ON run_seq = source.seq "
        "CROSS JOIN runs AS copied ON copied.repo_id = ? AND copied.sha = source.sha "
        "WHERE source.repo_id = ?",
        *(fork_id, source_id),
    )


def commits(tx: Transaction, repo_id: str) -> set[str]:
    return {sha for (sha,) in tx.rows("SELECT sha FROM runs WHERE repo_id = ?", repo_id)}


def commits_of_execution(tx: Transaction, repo_id: str, execution_id: str) -> set[str]:
    rows = tx.rows("SELECT sha FROM runs WHERE repo_id = ? AND execution_id = ?", repo_id, execution_id)
    return {sha for (sha,) in rows}


def to_carry(tx: Transaction, repo_id: str) -> list[Carried]:
    columns = "seq, sha, coalesce(origin, seq), execution_id, intent, connectors"
    return [
        Carried(*row)
        for row in tx.rows(f"SELECT {columns} FROM runs WHERE repo_id = ? ORDER BY seq", repo_id)
    ]


def replace_all(tx: Transaction, repo_id: str, discard_id: str, kept: Sequence[Carried]) -> None:
    tx.run("UPDATE runs SET repo_id = ? WHERE repo_id = ?", discard_id, repo_id)
    same = "namespace, status, at, digest"
    tx.run_many(
        f"INSERT INTO runs (repo_id, {', '.join(Carried._fields[1:])}, {same}) "
        f"SELECT ?, ?, ?, ?, ?, ?, {same} FROM runs WHERE seq = ? ON CONFLICT DO NOTHING",
        [(repo_id, *row[1:], row.seq) for row in kept],
    )
    tx.run_many(
        "INSERT INTO lineage SELECT parent_repo_id, parent_prefix, seq FROM lineage CROSS JOIN runs "
        "ON repo_id = ? AND sha = ? WHERE run_seq = ? ON CONFLICT DO NOTHING",
        [(repo_id, row.sha, row.seq) for row in kept],
    )


def remove_commits(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    for some in batches(shas):
        _remove(
            tx,
            tx.rows(
                f"SELECT seq, origin FROM runs WHERE repo_id = ? AND sha IN ({marks(some)})", repo_id, *some
            ),
        )


def remove_some(tx: Transaction, repo_id: str, limit: int) -> int:
    rows = tx.rows("SELECT seq, origin FROM runs WHERE repo_id = ? LIMIT ?", repo_id, limit)
    _remove(tx, rows)
    return len(rows)


def _remove(tx: Transaction, rows: Sequence[tuple[int, int | None]]) -> None:
    if rows:
        seqs, texts = [seq for seq, _ in rows], [(origin or seq,) * 3 for seq, origin in rows]
        tx.run(f"DELETE FROM runs WHERE seq IN ({marks(seqs)})", *seqs)
        tx.run(f"DELETE FROM lineage WHERE run_seq IN ({marks(seqs)})", *seqs)
        unused = "NOT EXISTS (SELECT 1 FROM runs WHERE seq = ? OR origin = ?)"
        tx.run_many(f"DELETE FROM run_texts WHERE rowid = ? AND {unused}", texts)
