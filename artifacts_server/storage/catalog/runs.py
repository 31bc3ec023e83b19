"""One row per run commit that a repo's refs reach."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog import run_texts
from artifacts_server.storage.catalog.repos import Repo, Selection
from artifacts_server.storage.catalog.transaction import Transaction, batches, marks

SHORTEST_PREFIX = 7
"""Of a commit id that names a run."""


class Run(NamedTuple):
    seq: int
    repo_id: str
    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    digest: bytes | None
    """Of the record as it was sent, to tell a retry from a clash. A pushed or purged run has none."""
    listed_at: int
    """`at`, or when it arrived if that was earlier: a client's date must not keep a run on top."""
    repo_name: str
    origin: int | None = None
    """The `seq` of the row that a fork or a rewrite copied it from."""


class NewRun(NamedTuple):
    """What a commit's message says of its run."""

    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    connectors: Sequence[str]
    shown: Sequence[tuple[str, str]]
    """The examples that it was shown, each a repo's name and the start of a commit id."""
    digest: bytes | None = None


class Carried(NamedTuple):
    """A run as a rewrite of its repo leaves it."""

    seq: int
    sha: str
    origin: int | None
    """Whose indexed text it shares. None has it indexed anew."""
    execution_id: str
    intent: str
    connectors: str
    digest: bytes | None


class RunFilter(NamedTuple):
    status: str | None = None
    connector: str | None = None
    terms: Sequence[str] = ()


_WITH_REPOS = "FROM runs CROSS JOIN repos ON repos.id = runs.repo_id"
COLUMNS = ", ".join("repos.name" if name == "repo_name" else f"runs.{name}" for name in Run._fields)
SELECT = f"SELECT {COLUMNS} {_WITH_REPOS}"
# codemode-git commits a run again when it misses a reply. Only the first is listed.
_NOT_A_REPEAT = (
    "NOT EXISTS (SELECT 1 FROM runs AS first WHERE first.repo_id = runs.repo_id "
    "AND first.execution_id = runs.execution_id AND first.status = runs.status AND first.seq < runs.seq)"
)


def _one(tx: Transaction, condition: str, *values: object) -> Run | None:
    row = tx.row(f"{SELECT} WHERE runs.repo_id = ? AND {condition} LIMIT 1", *values)
    return Run(*row) if row else None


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
    """By `listed_at`, newest first."""
    covered, covered_values = selection.condition("runs.repo_id")
    where, values = _filtered(tx, only)
    # PostgreSQL can go from the terms to their runs, and should not read the namespace's index as well.
    table = "repos" if only.terms and not tx.is_sqlite else "runs"
    sql = (
        f"{SELECT} WHERE {table}.namespace = ? AND (listed_at, seq) < (?, ?) AND {covered} AND {where} "
        "ORDER BY listed_at DESC, seq DESC LIMIT ?"
    )
    rows = tx.rows(sql, selection.namespace, *before or (1 << 62, 0), *covered_values, *values, limit)
    return [Run(*row) for row in rows]


def newest_times(tx: Transaction, selection: Selection, since: int, limit: int) -> list[tuple[int, str]]:
    """Each run's time and status."""
    covered, values = selection.condition("runs.repo_id")
    where = f"runs.namespace = ? AND listed_at >= ? AND {covered} AND {_NOT_A_REPEAT}"
    sql = f"SELECT listed_at, status {_WITH_REPOS} WHERE {where} ORDER BY listed_at DESC LIMIT ?"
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
    if only.terms:
        matching, query = run_texts.holding(tx, only.terms)
        conditions.append(f"coalesce(origin, seq) {tx.among(matching)}")
        values.append(query)
    return " AND ".join(conditions), values


def _joined(connectors: Sequence[str]) -> str:
    return "\n" + "".join(f"{name}\n" for name in connectors)


def add(tx: Transaction, new: Sequence[tuple[Repo, NewRun]], now: int) -> None:
    tx.insert_all(
        "runs (repo_id, namespace, sha, execution_id, status, intent, at, listed_at, connectors, digest)",
        [
            (repo.id, repo.namespace, *run[:5], min(run.at, now), _joined(run.connectors), run.digest)
            for repo, run in new
        ],
    )


def first_of_each(tx: Transaction, wanted: Iterable[tuple[str, str, str]]) -> dict[tuple[str, str, str], Run]:
    """Those that exist, by repo id, execution id and status."""
    rows = tx.rows_given(
        [*wanted],
        f"SELECT {COLUMNS} FROM given "
        "CROSS JOIN runs ON repo_id = column1 AND execution_id = column2 AND status = column3 "
        "CROSS JOIN repos ON repos.id = runs.repo_id WHERE TRUE",
    )
    return {(run.repo_id, run.execution_id, run.status): run for run in sorted(map(Run._make, rows))[::-1]}


def commits_among(tx: Transaction, wanted: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Each is a repo's id and a commit id."""
    sql = "SELECT repo_id, sha FROM given CROSS JOIN runs ON repo_id = column1 AND sha = column2 WHERE TRUE"
    return set(tx.rows_given([*wanted], sql))


def any_in(tx: Transaction, repo_id: str) -> bool:
    return bool(tx.row("SELECT 1 FROM runs WHERE repo_id = ? LIMIT 1", repo_id))


def copy(tx: Transaction, source_id: str, fork_id: str, namespace: str) -> None:
    kept = "sha, execution_id, status, intent, at, listed_at, connectors, digest"
    tx.run(
        f"INSERT INTO runs (repo_id, namespace, origin, {kept}) "
        f"SELECT ?, ?, coalesce(origin, seq), {kept} FROM runs WHERE repo_id = ? ORDER BY seq",
        *(fork_id, namespace, source_id),
    )


def commits(tx: Transaction, repo_id: str) -> set[str]:
    return {sha for (sha,) in tx.rows("SELECT sha FROM runs WHERE repo_id = ?", repo_id)}


def commits_of_execution(tx: Transaction, repo_id: str, execution_id: str) -> set[str]:
    rows = tx.rows("SELECT sha FROM runs WHERE repo_id = ? AND execution_id = ?", repo_id, execution_id)
    return {sha for (sha,) in rows}


def to_carry(tx: Transaction, repo_id: str) -> list[Carried]:
    columns = "seq, sha, coalesce(origin, seq), execution_id, intent, connectors, digest"
    return [
        Carried(*row)
        for row in tx.rows(f"SELECT {columns} FROM runs WHERE repo_id = ? ORDER BY seq", repo_id)
    ]


def replace_all(tx: Transaction, repo_id: str, discard_id: str, kept: Sequence[Carried]) -> None:
    """The new rows are in the order of `kept`. The old ones go to `discard_id`, to be removed later."""
    tx.run("UPDATE runs SET repo_id = ? WHERE repo_id = ?", discard_id, repo_id)
    same = "namespace, status, at, listed_at"
    tx.run_many(
        f"INSERT INTO runs (repo_id, {', '.join(Carried._fields[1:])}, {same}) "
        f"SELECT ?, ?, ?, ?, ?, ?, ?, {same} FROM runs WHERE seq = ? ON CONFLICT DO NOTHING",
        [(repo_id, *row[1:], row.seq) for row in kept],
    )


def remove_commits(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    for some in batches(shas):
        _remove(tx, repo_id, f"AND sha IN ({marks(some)})", *some)


def remove_some(tx: Transaction, repo_id: str, limit: int) -> int:
    return _remove(tx, repo_id, "LIMIT ?", limit)


def _remove(tx: Transaction, repo_id: str, which: str, *values: object) -> int:
    rows = tx.rows(f"SELECT seq, origin, sha FROM runs WHERE repo_id = ? {which}", repo_id, *values)
    if rows:
        tx.run(f"DELETE FROM runs WHERE seq IN ({marks(rows)})", *(seq for seq, _, _ in rows))
        run_texts.drop_unused(tx, {origin or seq for seq, origin, _ in rows})
        # Lineage outlasts a run, but each deleted fork would leave a copy of it all.
        uncited = (
            "NOT EXISTS (SELECT 1 FROM lineage WHERE parent_repo_id = ? AND parent_prefix BETWEEN ? AND ?)"
        )
        tx.run_many(
            f"DELETE FROM lineage WHERE repo_id = ? AND sha = ? AND {uncited}",
            [(repo_id, sha, repo_id, sha[:SHORTEST_PREFIX], sha) for _, origin, sha in rows if origin],
        )
    return len(rows)
