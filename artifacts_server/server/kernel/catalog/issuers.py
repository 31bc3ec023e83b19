"""The rows of the OIDC issuers that namespaces trust."""

from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction


class Issuer(NamedTuple):
    id: str
    namespace: str
    created_at: int
    created_by: str
    terms: str
    """The JSON of the request that made it."""


def of_namespace(tx: Transaction, namespace: str) -> list[Issuer]:
    """Lists a namespace's issuers, oldest first."""
    sql = f"SELECT {', '.join(Issuer._fields)} FROM issuers WHERE namespace = ? ORDER BY id"
    return [Issuer(*row) for row in tx.rows(sql, namespace)]


def add(tx: Transaction, issuer: Issuer) -> None:
    tx.insert_all("issuers", [issuer])


def remove(tx: Transaction, issuer_id: str) -> None:
    tx.run("DELETE FROM issuers WHERE id = ?", issuer_id)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM issuers WHERE namespace = ?", namespace)
