"""Reading the log of changed examples, from which the recall process keeps itself current."""

from artifacts_server.server.kernel.catalog.transaction import Transaction

CHANGES_KEPT = 100_000


def span(tx: Transaction) -> tuple[int, int]:
    """Gives the oldest and the newest change that the log still has."""
    oldest, newest = tx.row(
        "SELECT (SELECT min(seq) FROM example_changes), (SELECT max(seq) FROM example_changes)"
    )
    return oldest or 1, newest or 0


def since(tx: Transaction, namespace: str, scope: str, seq: int) -> list[str]:
    sql = "SELECT DISTINCT example_id FROM example_changes WHERE seq > ? AND namespace = ? AND scope = ?"
    return [example_id for (example_id,) in tx.rows(sql, seq, namespace, scope)]


def forget_old(tx: Transaction) -> None:
    tx.run("DELETE FROM example_changes WHERE seq <= ?", span(tx)[1] - CHANGES_KEPT)
