"""The settings of example scopes. A scope with no row has the defaults."""

from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction


class ScopeSettings(NamedTuple):
    shows_values: bool = False
    holdout: float = 0.0


_COLUMNS = ", ".join(ScopeSettings._fields)


def get(tx: Transaction, namespace: str, scope: str) -> ScopeSettings:
    row = tx.row(f"SELECT {_COLUMNS} FROM example_scopes WHERE namespace = ? AND scope = ?", namespace, scope)
    return ScopeSettings(*row or ())


def of_namespace(tx: Transaction, namespace: str) -> dict[str, ScopeSettings]:
    rows = tx.rows(f"SELECT scope, {_COLUMNS} FROM example_scopes WHERE namespace = ?", namespace)
    return {scope: ScopeSettings(*settings) for scope, *settings in rows}


def save(tx: Transaction, namespace: str, scope: str, settings: ScopeSettings) -> None:
    remove(tx, namespace, scope)
    tx.insert_all("example_scopes", [(namespace, scope, *settings)])


def remove(tx: Transaction, namespace: str, scope: str) -> None:
    tx.run("DELETE FROM example_scopes WHERE namespace = ? AND scope = ?", namespace, scope)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM example_scopes WHERE namespace = ?", namespace)
