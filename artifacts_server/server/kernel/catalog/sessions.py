"""The sign-ins that have been signed out of, each kept until its cookie would have expired anyway."""

from artifacts_server.server.kernel.catalog.transaction import Transaction


def end(tx: Transaction, digest: bytes, expires_at: int) -> None:
    tx.run("INSERT INTO ended_sessions VALUES (?, ?) ON CONFLICT DO NOTHING", digest, expires_at)


def has_ended(tx: Transaction, digest: bytes) -> bool:
    return bool(tx.row("SELECT 1 FROM ended_sessions WHERE digest = ?", digest))


def remove_expired(tx: Transaction, before: int) -> None:
    tx.run("DELETE FROM ended_sessions WHERE expires_at < ?", before)


def instance_id(tx: Transaction) -> str:
    return str(tx.value("SELECT id FROM instance"))
