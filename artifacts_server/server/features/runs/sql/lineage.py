"""Which runs were shown which. A link leads from a repo and the start of a commit id to a run's commit.

A link outlasts its run, or losing one run would hide all that descend from it.
"""

from collections.abc import Mapping, Sequence

from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import SHORTEST_PREFIX, NewRun, Run
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks

_CITING = (
    "parent_repo_id = ? AND parent_prefix BETWEEN ? AND ? "
    "AND parent_prefix = substr(?, 1, length(parent_prefix))"
)


def add(tx: Transaction, new: Sequence[tuple[Repo, NewRun]]) -> None:
    """Links new runs to what they cite. Names are resolved now, so that a later reuse changes nothing.

    A run may have been shown its example before that one's repo was renamed, rewritten or deleted.
    """
    named = "namespace = CAST(column1 AS CITEXT) AND name = CAST(column2 AS CITEXT)"
    cited = "sha >= column3 AND sha < column3 || 'g'"
    tx.run_given(
        [
            (repo.namespace, *example, repo.id, run.sha, place, _listed(run.scopes))
            for repo, run in new
            for place, example in enumerate(dict.fromkeys(run.shown or ()), 1)
        ],
        "INSERT INTO lineage SELECT parent_id, coalesce("
        f"(SELECT successor FROM former_commits WHERE repo_id = parent_id AND {cited} LIMIT 1), column3"
        "), column4, column5, column6, nullif(column7, '') FROM ("
        f"SELECT id AS parent_id, given.* FROM given CROSS JOIN repos ON {named} WHERE TRUE "
        f"UNION SELECT repo_id, given.* FROM given CROSS JOIN former_names ON {named} WHERE "
        "EXISTS (SELECT 1 FROM repos WHERE id = former_names.repo_id) OR "
        f"EXISTS (SELECT 1 FROM lineage WHERE repo_id = former_names.repo_id AND {cited})"
        ") AS named WHERE TRUE ON CONFLICT DO NOTHING",
    )


def _listed(scopes: Sequence[str] | None) -> str:
    return "" if scopes is None else f" {' '.join(scopes)} "


def _citing(repo_id: str, sha: str) -> tuple[str, ...]:
    return repo_id, sha[:SHORTEST_PREFIX], sha, sha


def children(tx: Transaction, repo_id: str, sha: str) -> list[Run]:
    """Lists the runs that were shown this commit."""
    rows = tx.rows(
        f"SELECT {runs.COLUMNS} FROM lineage "
        "CROSS JOIN runs ON runs.repo_id = lineage.repo_id AND runs.sha = lineage.sha "
        f"CROSS JOIN repos ON repos.id = runs.repo_id WHERE {_CITING} ORDER BY runs.seq",
        *_citing(repo_id, sha),
    )
    return [Run.from_row(row) for row in dict.fromkeys(rows)]


def child_commits(tx: Transaction, repo_id: str, sha: str) -> list[tuple[str, str]]:
    """Lists the repo id and commit id of each run that was shown this commit, even if that run is gone."""
    return tx.rows(f"SELECT repo_id, sha FROM lineage WHERE {_CITING}", *_citing(repo_id, sha))


def parents(tx: Transaction, run: Run) -> list[Run]:
    """Lists the runs that this run was shown."""
    sql = "SELECT parent_repo_id, parent_prefix FROM lineage WHERE repo_id = ? AND sha = ?"
    cited = tx.rows(sql, run.repo_id, run.sha)
    return [parent for repo_id, prefix in cited if (parent := runs.by_commit(tx, repo_id, prefix))]


def expired_parents(tx: Transaction, run: Run) -> list[str]:
    """Gives the ids of the examples that a run was shown, and that have outlasted their own runs."""
    sql = (
        "SELECT id FROM lineage CROSS JOIN examples ON examples.repo_id = parent_repo_id "
        "AND examples.sha >= parent_prefix AND examples.sha < parent_prefix || 'g' "
        "WHERE lineage.repo_id = ? AND lineage.sha = ? AND expired_as IS NOT NULL"
    )
    return [example_id for (example_id,) in tx.rows(sql, run.repo_id, run.sha)]


def copy(tx: Transaction, source_id: str, fork_id: str, shas: Sequence[str]) -> None:
    tx.run(
        "INSERT INTO lineage SELECT parent_repo_id, parent_prefix, ?, sha, place, scopes "
        f"FROM lineage WHERE repo_id = ? AND sha IN ({marks(shas)})",
        fork_id,
        source_id,
        *shas,
    )


def follow_merge(tx: Transaction, source_id: str, target_id: str, commits: Mapping[str, str]) -> None:
    """Gives merged runs the links that they had in the source. `commits` leads from there to the target."""
    pairs = [(source_id, old, target_id, new) for old, new in commits.items()]
    own = "(repo_id, sha) IN (SELECT column3, column4 FROM given)"
    tx.run_given(pairs, f"DELETE FROM lineage WHERE {own}")
    tx.run_given(
        pairs,
        "INSERT INTO lineage SELECT parent_repo_id, parent_prefix, column3, column4, place, scopes "
        "FROM given "
        "CROSS JOIN lineage ON repo_id = column1 AND sha = column2 WHERE TRUE ON CONFLICT DO NOTHING",
    )


def follow_example(tx: Transaction, repo_id: str, sha: str, new_repo_id: str, new_sha: str) -> None:
    """Links the runs that were shown an example to the commit that it has moved to."""
    tx.run(
        f"INSERT INTO lineage SELECT ?, ?, repo_id, sha, place, scopes FROM lineage WHERE {_CITING} "
        "ON CONFLICT DO NOTHING",
        new_repo_id,
        new_sha,
        *_citing(repo_id, sha),
    )


def cited_prefixes(tx: Transaction, repo_id: str) -> list[str]:
    sql = "SELECT DISTINCT parent_prefix FROM lineage WHERE parent_repo_id = ?"
    return [prefix for (prefix,) in tx.rows(sql, repo_id)]


def repoint(tx: Transaction, repo_id: str, prefix: str, sha: str) -> None:
    cited = "FROM lineage WHERE parent_repo_id = ? AND parent_prefix = ?"
    tx.run(
        f"INSERT INTO lineage SELECT ?, ?, repo_id, sha, place, scopes {cited} ON CONFLICT DO NOTHING",
        repo_id,
        sha,
        repo_id,
        prefix,
    )
    tx.run(f"DELETE {cited}", repo_id, prefix)


def follow_rewrite(tx: Transaction, repo_id: str, renamed: Mapping[str, str], offered: set[str]) -> None:
    """Moves links to rewritten commits. `offered` are the old ids by which an agent may yet cite a run."""
    linked = {
        sha for (sha,) in tx.rows("SELECT sha FROM lineage WHERE repo_id = ?", repo_id) if sha in renamed
    }
    own = "FROM lineage WHERE repo_id = ? AND sha = ?"
    tx.run_many(
        f"INSERT INTO lineage SELECT parent_repo_id, parent_prefix, repo_id, ?, place, scopes {own} "
        "ON CONFLICT DO NOTHING",
        [(renamed[sha], repo_id, sha) for sha in linked],
    )
    tx.run_many(f"DELETE {own}", [(repo_id, sha) for sha in linked])
    former = dict(tx.rows("SELECT sha, successor FROM former_commits WHERE repo_id = ?", repo_id))
    former |= {sha: sha for sha in offered}
    tx.run_many(
        "INSERT INTO former_commits VALUES (?, ?, ?) "
        "ON CONFLICT (repo_id, sha) DO UPDATE SET successor = excluded.successor",
        [(repo_id, sha, renamed[latest]) for sha, latest in former.items() if latest in renamed],
    )


def forget_unless_linked(tx: Transaction, repo_id: str) -> None:
    """Forgets a deleted repo if its runs were shown nothing, since no walk then passes through it."""
    if not tx.row("SELECT 1 FROM lineage WHERE repo_id = ? LIMIT 1", repo_id):
        _forget(tx, repo_id)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    """Removes a namespace's links. Its repos are deleted by now, so each has a former name."""
    for (repo_id,) in tx.rows("SELECT DISTINCT repo_id FROM former_names WHERE namespace = ?", namespace):
        tx.run("DELETE FROM lineage WHERE repo_id = ?", repo_id)
        _forget(tx, repo_id)


def _forget(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM lineage WHERE parent_repo_id = ?", repo_id)
    tx.run("DELETE FROM former_commits WHERE repo_id = ?", repo_id)
    tx.run("DELETE FROM former_names WHERE repo_id = ?", repo_id)
