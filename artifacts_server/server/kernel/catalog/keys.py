"""The keys that sign tokens. One is current; a retired key still verifies the tokens it signed."""

from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction


class SigningKey(NamedTuple):
    id: str
    secret: bytes
    created_at: int
    retired_at: int | None = None


_SELECT = f"SELECT {', '.join(SigningKey._fields)} FROM signing_keys"


def current(tx: Transaction) -> SigningKey | None:
    row = tx.row(f"{_SELECT} WHERE retired_at IS NULL")
    return SigningKey(*row) if row else None


def get(tx: Transaction, key_id: str) -> SigningKey | None:
    row = tx.row(f"{_SELECT} WHERE id = ?", key_id)
    return SigningKey(*row) if row else None


def newest_first(tx: Transaction) -> list[SigningKey]:
    return [SigningKey(*row) for row in tx.rows(f"{_SELECT} ORDER BY id DESC")]


def make_current(tx: Transaction, key: SigningKey) -> None:
    tx.run("UPDATE signing_keys SET retired_at = ? WHERE retired_at IS NULL", key.created_at)
    tx.run("INSERT INTO signing_keys VALUES (?, ?, ?, ?)", *key)
    tx.notify(RIGHTS)


def remove_unused(tx: Transaction, retired_before: int) -> None:
    unused = "NOT EXISTS (SELECT 1 FROM tokens WHERE key_id = signing_keys.id)"
    tx.run(f"DELETE FROM signing_keys WHERE retired_at < ? AND {unused}", retired_before)
