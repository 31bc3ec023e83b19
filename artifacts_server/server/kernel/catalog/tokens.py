"""The rows of tokens."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from artifacts_server.server.kernel.catalog import issuers
from artifacts_server.server.kernel.catalog.repos import Repo, Selection, like
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction
from artifacts_server.wire.tokens import Scope, TokenState


class Limit(NamedTuple):
    """The rate and the quota of a token or an issuer. All the tokens that come from it share them."""

    owner: str
    writes_per_minute: int | None
    max_repos: int | None


class Token(NamedTuple):
    id: str
    namespace: str
    pattern: str
    """A repo's name, or a prefix that ends in `*`."""
    repo_id: str | None
    """The id of a one-repo token's repo, from the moment that the repo exists."""
    scope: Scope
    examples: Sequence[str]
    created_at: int
    expires_at: int
    revoked_at: int | None
    minted_by: str
    key_id: str
    digest: bytes
    label: str | None = None
    limits: tuple[Limit, ...] = ()
    refs: str | None = None
    """The patterns of the only refs that it may write, or None if it may write all."""

    def state(self, now: int) -> TokenState:
        if self.revoked_at is not None:
            return "revoked"
        return "active" if now < self.expires_at else "expired"


_SELECT = f"SELECT {', '.join(Token._fields)} FROM tokens"
_ACTIVE = "revoked_at IS NULL AND expires_at > {now:d}"
_STATES = {
    "active": _ACTIVE,
    "expired": "revoked_at IS NULL AND expires_at <= {now:d}",
    "revoked": "revoked_at IS NOT NULL",
    "all": "TRUE",
}


def _token(row: Any) -> Token:
    examples, limits = (json.loads(row[Token._fields.index(name)]) for name in ("examples", "limits"))
    return Token(*row)._replace(examples=examples, limits=tuple(Limit(*each) for each in limits))


def get(tx: Transaction, token_id: str) -> Token | None:
    row = tx.row(f"{_SELECT} WHERE id = ?", token_id)
    return _token(row) if row else None


def page(
    tx: Transaction, selection: Selection, state: str, now: int, offset: int, limit: int, search: str = ""
) -> tuple[list[Token], int]:
    """Lists a page of the tokens that reach no further than `selection`, active first, and their total."""
    covered = "repo_id = ?" if selection.repo_id else r"pattern LIKE ? ESCAPE '\'"
    where = f"namespace = ? AND {covered} AND {_STATES[state].format(now=now)}"
    values = [selection.namespace, selection.repo_id or like(selection.pattern)]
    if search:
        described = "pattern || ' ' || id || ' ' || minted_by || ' ' || coalesce(label, '')"
        holds, pattern = tx.holding(described, search)
        where, values = f"{where} AND {holds}", [*values, pattern]
    order = f"({_ACTIVE.format(now=now)}) DESC, id DESC"
    rows = tx.rows(f"{_SELECT} WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?", *values, limit, offset)
    return [_token(row) for row in rows], tx.value(f"SELECT count(*) FROM tokens WHERE {where}", *values)


def namespaces_without_row(tx: Transaction, now: int, limit: int) -> list[str]:
    """Lists the namespaces that have an active token, and wait for their first repo."""
    is_missing = "NOT EXISTS (SELECT 1 FROM namespaces WHERE name = namespace)"
    where = f"{_ACTIVE.format(now=now)} AND repo_id IS NULL AND {is_missing}"
    sql = f"SELECT DISTINCT namespace FROM tokens WHERE {where} ORDER BY namespace LIMIT ?"
    return [name for (name,) in tx.rows(sql, limit)]


def descendants(tx: Transaction, namespace: str, ancestor_id: str) -> list[Token]:
    """Lists what a token or an issuer minted, what those minted, and so on, whatever their state."""
    minted: dict[str, list[Token]] = {}
    for row in tx.rows(f"{_SELECT} WHERE namespace = ? AND minted_by != 'admin'", namespace):
        token = _token(row)
        minted.setdefault(token.minted_by, []).append(token)
    for issuer in issuers.of_namespace(tx, namespace):
        if issuer.id != ancestor_id:
            minted.setdefault(issuer.created_by, []).extend(minted.pop(issuer.id, []))
    found = minted.pop(ancestor_id, [])
    for token in found:
        found += minted.pop(token.id, [])
    return found


def ancestry(tx: Transaction, token_id: str) -> list[str]:
    """Lists a token's id, its minter's, and so on. The admin token's comes last."""
    ids = [token_id]
    sql = "SELECT minted_by FROM tokens WHERE id = ? UNION ALL SELECT created_by FROM issuers WHERE id = ?"
    while minter := tx.value(sql, ids[-1], ids[-1]):
        ids.append(minter)
    return ids


def unrevoked(tx: Transaction, token_ids: Iterable[str]) -> list[tuple[str, str, str | None]]:
    """Finds the id, present pattern and repo id of each of these tokens that is not revoked."""
    sql = "SELECT id, pattern, repo_id FROM given CROSS JOIN tokens ON id = column1 WHERE revoked_at IS NULL"
    return tx.rows_given([*zip(token_ids)], sql)


def add(tx: Transaction, new: Sequence[Token]) -> None:
    rows = [
        (*token._replace(examples=json.dumps(token.examples))[:-2], json.dumps(token.limits), token.refs)
        for token in new
    ]
    tx.insert_all("tokens", rows)


def bind_waiting(tx: Transaction, repos: Sequence[Repo]) -> None:
    """Binds the tokens that were minted for these names, before they existed, to these repos alone.

    No cache need hear of it: name and repo mean the same until a rename or a deletion, and those notify.
    """
    named = "namespace = CAST(column2 AS CITEXT) AND pattern = CAST(column3 AS CITEXT)"
    waiting = f"SELECT id FROM given CROSS JOIN tokens ON {named} AND repo_id IS NULL WHERE TRUE"
    tx.run_given(
        [(repo.id, repo.namespace, repo.name) for repo in repos],
        f"UPDATE tokens SET repo_id = (SELECT column1 FROM given WHERE {named}) WHERE id {tx.among(waiting)}",
    )


def follow_rename(tx: Transaction, repo: Repo) -> None:
    _change(
        tx,
        "UPDATE tokens SET pattern = ? WHERE namespace = ? AND repo_id = ?",
        repo.name,
        repo.namespace,
        repo.id,
    )


def revoke(tx: Transaction, token_id: str, now: int) -> None:
    _change(tx, "UPDATE tokens SET revoked_at = ? WHERE id = ?", now, token_id)


def revoke_of_repo(tx: Transaction, repo: Repo, now: int) -> None:
    sql = "UPDATE tokens SET revoked_at = ? WHERE namespace = ? AND repo_id = ? AND revoked_at IS NULL"
    _change(tx, sql, now, repo.namespace, repo.id)


def revoke_of_namespace(tx: Transaction, namespace: str, now: int) -> None:
    _change(tx, "UPDATE tokens SET revoked_at = ? WHERE namespace = ? AND revoked_at IS NULL", now, namespace)


def _change(tx: Transaction, sql: str, *values: object) -> None:
    if tx.change(sql, *values):
        tx.notify(RIGHTS)


def remove_expired(tx: Transaction, before: int) -> None:
    tx.run("DELETE FROM tokens WHERE expires_at < ?", before)


def any_expired(tx: Transaction, before: int) -> bool:
    return bool(tx.row("SELECT 1 FROM tokens WHERE expires_at < ? LIMIT 1", before))
