"""The rows of repos, with their former names and the tokens that made them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.catalog import pending_removals
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction, marks
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.git.refs import BRANCHES, name_to_text
from artifacts_server.wire.repos import RepoOrder


class Repo(NamedTuple):
    id: str
    namespace: str
    name: str
    description: str | None
    head: bytes
    """The default branch, as a full ref name."""
    read_only: bool
    source: str | None
    created_at: int
    updated_at: int
    last_push_at: int
    """The time of the last push, or 0 until the first."""
    version: int
    """A counter that rises with every change that git can see."""
    size: int
    new_packs: int
    """The packs added since the last compaction. A pack file counts as several."""
    family: str | None = None
    """For a fork, the id of the first repo in its line."""
    generation: int = 0
    """A counter that rises when objects are taken away, by a purge, a trim or a collection."""
    runs_branch: str | None = None
    expires_at: int | None = None
    protected: str | None = None
    """The patterns of its protected refs."""
    lfs_size: int = 0
    parent_id: str | None = None
    """The repo that it was forked from, or that it is a shallow fork of."""

    def protects(self, ref: bytes) -> bool:
        return ref_patterns.matches(self.protected, ref)

    @property
    def may_have_lost_commits(self) -> bool:
        """Says whether it is a fork, or has lost objects. Other repos are spared looking for what went."""
        return bool(self.generation or self.family)

    @property
    def total_size(self) -> int:
        """The bytes that quotas count: those of its packs and of its LFS objects."""
        return self.size + self.lfs_size

    @property
    def runs_ref(self) -> bytes:
        """Where a run that names no branch is committed."""
        return BRANCHES + self.runs_branch.encode() if self.runs_branch else self.head

    @property
    def as_source(self) -> str:
        """The `source` of its forks."""
        return f"artifacts:{self.namespace}/{self.name}"

    @property
    def default_branch(self) -> str:
        return name_to_text(self.head.removeprefix(BRANCHES))


class Selection(NamedTuple):
    """Some of a namespace's repos: the one with `repo_id`, or else those whose name fits `pattern`."""

    namespace: str
    pattern: str = "*"
    repo_id: str | None = None

    def condition(self, id_column: str = "repos.id", table: str = "repos") -> tuple[str, list[object]]:
        if self.repo_id:
            return f"{id_column} = ?", [self.repo_id]
        if self.pattern == "*":
            return f"{table}.namespace = ?", [self.namespace]
        sql = rf"{table}.namespace = ? AND {table}.name LIKE ? ESCAPE '\'"
        return sql, [self.namespace, like(self.pattern)]


_SELECT = f"SELECT {', '.join(Repo._fields)} FROM repos"
_GIVEN = f"SELECT {', '.join(Repo._fields)} FROM given CROSS JOIN repos"
_SETTINGS = (
    "name",
    "description",
    "source",
    "read_only",
    "generation",
    "runs_branch",
    "expires_at",
    "protected",
)
_COUNTERS = ("version", "size", "new_packs", "lfs_size")
_SAVE_CONTENTS = "ON CONFLICT (id) DO UPDATE SET head = excluded.head, " + ", ".join(
    [f"{name} = repos.{name} + excluded.{name}" for name in _COUNTERS]
    + [
        f"{name} = CASE WHEN excluded.{name} > repos.{name} THEN excluded.{name} ELSE repos.{name} END"
        for name in ("updated_at", "last_push_at")
    ]
)


def _literal(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)


def like(pattern: str) -> str:
    """Turns a pattern of repo names into one for SQL's LIKE."""
    return _literal(pattern).replace("*", "%")


def by_id(tx: Transaction, repo_id: str) -> Repo | None:
    row = tx.row(f"{_SELECT} WHERE id = ?", repo_id)
    return Repo(*row) if row else None


def by_name(tx: Transaction, namespace: str, name: str) -> Repo | None:
    row = tx.row(f"{_SELECT} WHERE namespace = ? AND name = ?", namespace, name)
    return Repo(*row) if row else None


def by_ids(tx: Transaction, repo_ids: Iterable[str]) -> list[Repo]:
    return [Repo(*row) for row in tx.rows_given([*zip(repo_ids)], f"{_GIVEN} ON id = column1 WHERE TRUE")]


def by_names(tx: Transaction, names: Iterable[tuple[str, str]]) -> list[Repo]:
    """Finds repos by namespace and name."""
    on = "namespace = CAST(column1 AS CITEXT) AND name = CAST(column2 AS CITEXT)"
    return [Repo(*row) for row in tx.rows_given([*names], f"{_GIVEN} ON {on} WHERE TRUE")]


def remember_name(tx: Transaction, repo: Repo) -> None:
    tx.run(
        "INSERT INTO former_names VALUES (?, ?, ?) ON CONFLICT DO NOTHING", repo.namespace, repo.name, repo.id
    )


def former_names(tx: Transaction, repo_id: str) -> list[str]:
    return [name for (name,) in tx.rows("SELECT name FROM former_names WHERE repo_id = ?", repo_id)]


def forget_name(tx: Transaction, repo_id: str, name: str) -> None:
    tx.run("DELETE FROM former_names WHERE repo_id = ? AND name = ?", repo_id, name)


def _matching(
    tx: Transaction, selection: Selection, search: str, in_descriptions: bool
) -> tuple[str, list[object]]:
    where, values = selection.condition()
    if search and in_descriptions:
        holds, pattern = tx.holding("name || ' ' || coalesce(description, '')", search)
        return f"{where} AND {holds}", [*values, pattern]
    if search:
        return rf"{where} AND name LIKE ? ESCAPE '\'", [*values, f"%{_literal(search)}%"]
    return where, values


def page(
    tx: Transaction,
    selection: Selection,
    *,
    search: str,
    in_descriptions: bool = False,
    sort: RepoOrder,
    descending: bool,
    after: tuple[int | str, str] | None,
    offset: int,
    limit: int,
) -> list[Repo]:
    """Lists a page of repos.

    Those that were never pushed to come last. `after` is the sort value and id of the last repo seen.
    """
    where, values = _matching(tx, selection, search, in_descriptions)
    key = sort if descending or sort != "last_push_at" else f"coalesce(nullif(last_push_at, 0), {1 << 62})"
    if after:
        value = after[0] if key == sort else after[0] or 1 << 62
        where += f" AND ({key}, id) {'<' if descending else '>'} (?, ?)"
        values += [value, after[1]]
    direction = "DESC" if descending else "ASC"
    sql = f"{_SELECT} WHERE {where} ORDER BY {key} {direction}, id {direction} LIMIT ? OFFSET ?"
    return [Repo(*row) for row in tx.rows(sql, *values, limit, offset)]


def after(tx: Transaction, selection: Selection, name: str, limit: int) -> list[Repo]:
    """Lists the repos whose names follow `name`."""
    where, values = selection.condition()
    sql = f"{_SELECT} WHERE {where} AND name > ? ORDER BY name LIMIT ?"
    return [Repo(*row) for row in tx.rows(sql, *values, name, limit)]


def count(tx: Transaction, selection: Selection, search: str = "", in_descriptions: bool = False) -> int:
    if selection == Selection(selection.namespace) and not search:
        return tx.value("SELECT repo_count FROM namespaces WHERE name = ?", selection.namespace) or 0
    where, values = _matching(tx, selection, search, in_descriptions)
    return int(tx.value(f"SELECT count(*) FROM repos WHERE {where}", *values))


def ids(tx: Transaction) -> list[str]:
    return [repo_id for (repo_id,) in tx.rows("SELECT id FROM repos")]


def generations(tx: Transaction, repo_ids: Sequence[str]) -> dict[str, int]:
    return dict(tx.rows(f"SELECT id, generation FROM repos WHERE id IN ({marks(repo_ids)})", *repo_ids))


def descends_from(tx: Transaction, repo: Repo, ancestor: Repo) -> bool:
    line: Repo | None = repo
    while line and line.family and ancestor.id not in (line.parent_id, line.family):
        line = by_id(tx, line.parent_id) if line.parent_id else None
    return bool(line and line.family)


def any_forks(tx: Transaction, namespace: str) -> bool:
    sql = "SELECT 1 FROM repos INDEXED BY repos_by_family WHERE family IS NOT NULL AND namespace = ? LIMIT 1"
    return bool(tx.row(sql, namespace))


def set_parent(tx: Transaction, repo_id: str, parent_id: str) -> None:
    """Notes where a shallow fork came from. A fork keeps the parent that it has."""
    tx.run("UPDATE repos SET parent_id = ? WHERE id = ? AND family IS NULL", parent_id, repo_id)


def derived(tx: Transaction, repo: Repo) -> list[Repo]:
    """Lists the repos that forks and shallow forks connect with this one, in either direction."""
    found, waiting = {repo.id: repo}, [repo]
    while waiting:
        ids = [(each,) for one in waiting for each in {one.id, one.family, one.parent_id} if each]
        near = [
            Repo(*row)
            for column in ("id", "family", "parent_id")
            for row in tx.rows_given([*{*ids}], f"{_GIVEN} ON {column} = column1 WHERE TRUE")
        ]
        waiting = [*{each.id: each for each in near if each.id not in found}.values()]
        found |= {each.id: each for each in waiting}
    return [*found.values()][1:]


def follow_rename(tx: Transaction, parent: Repo) -> None:
    tx.run(
        "UPDATE repos SET source = ? WHERE parent_id = ? AND family IS NOT NULL", parent.as_source, parent.id
    )


def with_new_packs(tx: Transaction, at_least: int) -> dict[str, int]:
    return dict(tx.rows("SELECT id, new_packs FROM repos WHERE new_packs >= ?", at_least))


def expired(tx: Transaction, after: int, until: int, limit: int) -> list[Repo]:
    sql = f"{_SELECT} WHERE expires_at > ? AND expires_at <= ? LIMIT ?"
    return [Repo(*row) for row in tx.rows(sql, after, until, limit)]


def next_expiry(tx: Transaction, after: int) -> int | None:
    soonest: int | None = tx.value("SELECT min(expires_at) FROM repos WHERE expires_at > ?", after)
    return soonest


def count_by_maker(tx: Transaction, makers: Iterable[str]) -> dict[str, int]:
    """Counts the repos that each maker has made. A maker is a token or an issuer with a `max_repos`."""
    sql = "SELECT column1, (SELECT count(*) FROM repo_makers WHERE maker = column1) FROM given"
    return dict(tx.rows_given([*zip(makers)], sql))


def add_makers(tx: Transaction, made: Sequence[tuple[str, str]]) -> None:
    tx.insert_all("repo_makers", made)


def save_contents(tx: Transaction, changed: Iterable[tuple[Repo | None, Repo]]) -> None:
    """Saves repos, each given as it was read (None if it is new) and as it is to be.

    Counters are saved as differences, because another node may add to them too.
    """
    rows = [
        after._replace(
            version=after.version - before.version,
            size=after.size - before.size,
            new_packs=after.new_packs - before.new_packs,
            lfs_size=after.lfs_size - before.lfs_size,
        )
        if before
        else after
        for before, after in changed
    ]
    tx.insert_all("repos", rows, _SAVE_CONTENTS)


def name_key(namespace: str, name: str) -> Hashable:
    """Returns the key that locks a name, which no repo may have yet."""
    return namespace.lower(), name.lower()


def save_settings(tx: Transaction, repo: Repo) -> None:
    sql = f"UPDATE repos SET {', '.join(f'{name} = ?' for name in _SETTINGS)} WHERE id = ?"
    tx.run(sql, *(getattr(repo, name) for name in _SETTINGS), repo.id)
    tx.notify(RIGHTS)


def remove(tx: Transaction, repo: Repo) -> None:
    """Deletes a repo's row. Housekeeping finds its other rows and its folder through a pending removal."""
    tx.run("DELETE FROM repos WHERE id = ?", repo.id)
    tx.run("DELETE FROM repo_makers WHERE repo_id = ?", repo.id)
    # Its forks are still descendants of its own parent.
    tx.run("UPDATE repos SET parent_id = ? WHERE parent_id = ?", repo.parent_id, repo.id)
    remember_name(tx, repo)
    pending_removals.add(tx, repo.id, repo.namespace, repo.name)
    tx.notify(RIGHTS)
