from typing import NamedTuple

from artifacts_server.storage.catalog.database import Transaction


class Run(NamedTuple):
    repo_id: str
    sha: str
    execution_id: str
    status: str
    intent: str
    at: int
    digest: bytes | None
    """Of the record as it was sent, to tell a retry from a clash."""


_COLUMNS = ", ".join(Run._fields)


def find(tx: Transaction, repo_id: str, execution_id: str, status: str) -> Run | None:
    sql = f"SELECT {_COLUMNS} FROM runs WHERE repo_id = ? AND execution_id = ? AND status = ?"
    row = tx.row(sql, repo_id, execution_id, status)
    return Run(*row) if row else None


def add(tx: Transaction, run: Run) -> None:
    tx.run(f"INSERT INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * len(run))})", *run)


def remove_some(tx: Transaction, repo_id: str, limit: int) -> int:
    return tx.run(
        "DELETE FROM runs WHERE seq IN (SELECT seq FROM runs WHERE repo_id = ? LIMIT ?)", repo_id, limit
    )
