"""Examples, and a log of their changes from which the search index keeps itself current."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog import shapes
from artifacts_server.storage.catalog.transaction import Transaction, marks
from artifacts_server.wire.runs import Language
from artifacts_server.wire.tokens import Scope

CHANGES_KEPT = 100_000


class Example(NamedTuple):
    id: str
    namespace: str
    scope: str
    task: str
    question: str
    shape_id: int
    repo_id: str
    sha: str
    execution_id: str | None
    ok: bool
    created_at: int
    language: Language
    code: str
    marked_by: str | None = None
    marked_scope: Scope | None = None
    """Of the token that last set `ok`. None while `ok` has its default."""
    marked_at: int | None = None
    repo_name: str = ""
    rolled_back: bool = False


class NewExample(NamedTuple):
    row: Example
    shape: str


class Candidate(NamedTuple):
    """What a search needs of an example that it may return."""

    id: str
    task: str
    question: str
    shape_id: int


_STORED = Example._fields[:-2]
_CHANGES = "example_changes (namespace, scope, example_id)"
_ROLLED_BACK = (
    "EXISTS (SELECT 1 FROM runs WHERE runs.repo_id = examples.repo_id "
    "AND runs.execution_id = examples.execution_id AND runs.status = 'rolled_back')"
)
_SELECT = (
    f"SELECT {', '.join(f'examples.{name}' for name in _STORED)}, repos.name, {_ROLLED_BACK} "
    "FROM examples CROSS JOIN repos ON repos.id = examples.repo_id"
)
_CANDIDATES = f"SELECT {', '.join(Candidate._fields)} FROM examples WHERE ok AND NOT {_ROLLED_BACK}"


def get(tx: Transaction, example_id: str) -> Example | None:
    row = tx.row(f"{_SELECT} WHERE examples.id = ?", example_id)
    return Example(*row) if row else None


def find(tx: Transaction, repo_id: str, sha: str, scope: str, task: str, question: str) -> Example | None:
    where = "repo_id = ? AND sha = ? AND scope = ? AND task = ? AND question = ?"
    row = tx.row(f"{_SELECT} WHERE {where}", repo_id, sha, scope, task, question)
    return Example(*row) if row else None


def page(
    tx: Transaction, namespace: str, scopes: Sequence[str] | None, before: str, limit: int
) -> list[Example]:
    """Newest first."""
    within = "" if scopes is None else f"AND scope IN ({marks(scopes)})"
    ids = f"SELECT id FROM examples WHERE namespace = ? {within} AND id < ? ORDER BY id DESC LIMIT ?"
    sql = f"{_SELECT} WHERE examples.id {tx.among(ids)} ORDER BY examples.id DESC"
    return [Example(*row) for row in tx.rows(sql, namespace, *scopes or (), before or "~", limit)]


def of_repo(tx: Transaction, repo_id: str) -> list[Example]:
    return [Example(*row) for row in tx.rows(f"{_SELECT} WHERE repo_id = ?", repo_id)]


def of_commit(tx: Transaction, repo_id: str, sha: str) -> list[Example]:
    return [Example(*row) for row in tx.rows(f"{_SELECT} WHERE repo_id = ? AND sha = ?", repo_id, sha)]


def scopes(tx: Transaction, namespace: str, limit: int) -> list[str]:
    sql = "SELECT DISTINCT scope FROM examples WHERE namespace = ? ORDER BY scope LIMIT ?"
    return [scope for (scope,) in tx.rows(sql, namespace, limit)]


def any_in(tx: Transaction, namespace: str, scope: str) -> bool:
    return bool(tx.row("SELECT 1 FROM examples WHERE namespace = ? AND scope = ? LIMIT 1", namespace, scope))


def repoint(tx: Transaction, example_id: str, sha: str, execution_id: str | None, code: str) -> None:
    tx.run(
        "UPDATE examples SET sha = ?, execution_id = ?, code = ? WHERE id = ?",
        sha,
        execution_id,
        code,
        example_id,
    )


def add(tx: Transaction, new: Sequence[NewExample]) -> None:
    shape_ids = shapes.ensure(tx, {each.shape for each in new})
    rows = [example._replace(shape_id=shape_ids[shape]) for example, shape in new]
    tx.insert_all("examples", [row[: len(_STORED)] for row in rows])
    tx.insert_all(_CHANGES, [(row.namespace, row.scope, row.id) for row in rows])


def save_mark(tx: Transaction, example: Example) -> None:
    tx.run(
        "UPDATE examples SET ok = ?, marked_by = ?, marked_scope = ?, marked_at = ? WHERE id = ?",
        *(example.ok, example.marked_by, example.marked_scope, example.marked_at, example.id),
    )
    _log(tx, "id = ?", example.id)


def note_rollbacks(tx: Transaction, executions: Sequence[tuple[str, str]]) -> None:
    """Each is a repo's id and an execution id."""
    tx.run_given(
        executions,
        f"INSERT INTO {_CHANGES} SELECT examples.namespace, scope, id FROM given "
        "CROSS JOIN runs ON runs.repo_id = column1 AND runs.execution_id = column2 "
        "CROSS JOIN examples ON examples.repo_id = runs.repo_id AND examples.sha = runs.sha WHERE TRUE",
    )


def remove(tx: Transaction, example_id: str) -> None:
    _remove(tx, "id = ?", example_id)


def remove_of_repo(tx: Transaction, repo_id: str) -> None:
    _remove(tx, "repo_id = ?", repo_id)


def remove_of_commits(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """The repo's other examples are logged too: one of these commits may have been their rollback."""
    cited = {sha for (sha,) in tx.rows("SELECT DISTINCT sha FROM examples WHERE repo_id = ?", repo_id)}
    for sha in cited.intersection(shas):
        _remove(tx, "repo_id = ? AND sha = ?", repo_id, sha)
    _log(tx, f"repo_id = ? AND {_ROLLED_BACK}", repo_id)


def _remove(tx: Transaction, where: str, *values: object) -> None:
    _log(tx, where, *values)
    used = tx.rows(f"SELECT DISTINCT shape_id FROM examples WHERE {where}", *values)
    tx.run(f"DELETE FROM examples WHERE {where}", *values)
    for (shape_id,) in used:
        shapes.remove_if_unused(tx, shape_id)


def _log(tx: Transaction, where: str, *values: object) -> None:
    changed = f"SELECT namespace, scope, id FROM examples WHERE {where}"
    tx.run(f"INSERT INTO {_CHANGES} {changed}", *values)


def logged_span(tx: Transaction) -> tuple[int, int]:
    """The oldest and newest change that the log still has."""
    oldest, newest = (tx.value(f"SELECT {end}(seq) FROM example_changes") for end in ("min", "max"))
    return oldest or 1, newest or 0


def changed_since(tx: Transaction, namespace: str, scope: str, seq: int) -> list[str]:
    sql = "SELECT DISTINCT example_id FROM example_changes WHERE seq > ? AND namespace = ? AND scope = ?"
    return [example_id for (example_id,) in tx.rows(sql, seq, namespace, scope)]


def forget_old_changes(tx: Transaction) -> None:
    tx.run("DELETE FROM example_changes WHERE seq <= ?", logged_span(tx)[1] - CHANGES_KEPT)


def candidate(tx: Transaction, example_id: str) -> Candidate | None:
    row = tx.row(f"{_CANDIDATES} AND id = ?", example_id)
    return Candidate(*row) if row else None


def candidates(tx: Transaction, namespace: str, scope: str) -> list[Candidate]:
    rows = tx.rows(f"{_CANDIDATES} AND namespace = ? AND scope = ? ORDER BY id", namespace, scope)
    return [Candidate(*row) for row in rows]
