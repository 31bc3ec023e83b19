"""Staged spans. A piece is what one request held of one trace."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from artifacts_server.server.kernel.catalog.transaction import Transaction

State = Literal["waiting", "sealed", "recorded"]
"""Sealed pieces are becoming runs, and no other joins them. A recorded piece is a closed trace's outline."""


class Piece(NamedTuple):
    trace: str
    """A digest of the trace's id and of where it goes, so that no token can add to another's trace."""
    digest: str
    namespace: str
    repo: str
    """A repo's name, or the token's pattern where the agent's name is to decide."""
    trace_id: str
    token_id: str
    state: State
    may_end: bool
    is_of_agent: bool
    size: int
    arrived_at: int
    due_at: int
    """The time at which its trace is next looked at."""


_COLUMNS = ", ".join(Piece._fields)
_OF_GIVEN = "FROM given CROSS JOIN trace_pieces ON trace = column1"


def _lock(tx: Transaction, pieces: Iterable[Piece]) -> None:
    """Locks the pieces' namespaces, since writes that met the same rows in another order would deadlock."""
    tx.lock(*{("traces", piece.namespace.lower()) for piece in pieces})


def add(tx: Transaction, new: Sequence[tuple[Piece, bytes]]) -> None:
    _lock(tx, (piece for piece, _ in new))
    tx.insert_all("trace_pieces", [(*piece, spans) for piece, spans in new], "ON CONFLICT DO NOTHING")


def of_traces(tx: Transaction, traces: Iterable[str]) -> list[Piece]:
    return [Piece(*row) for row in tx.rows_given([*zip(traces)], f"SELECT {_COLUMNS} {_OF_GIVEN} WHERE TRUE")]


def spans_of(tx: Transaction, pieces: Sequence[Piece]) -> dict[tuple[str, str], bytes]:
    sql = f"SELECT trace, digest, spans {_OF_GIVEN} AND digest = column2 WHERE TRUE"
    return {
        (trace, digest): spans for trace, digest, spans in tx.rows_given([each[:2] for each in pieces], sql)
    }


def outlines(tx: Transaction, traces: Iterable[str]) -> dict[str, bytes]:
    return dict(tx.rows_given([*zip(traces)], f"SELECT trace, spans {_OF_GIVEN} WHERE state = 'recorded'"))


def next_due(tx: Transaction) -> int | None:
    due: int | None = tx.value("SELECT min(due_at) FROM trace_pieces")
    return due


def due_namespaces(tx: Transaction, now: int) -> set[str]:
    return {
        name.lower()
        for (name,) in tx.rows("SELECT DISTINCT namespace FROM trace_pieces WHERE due_at <= ?", now)
    }


def due_traces(tx: Transaction, namespace: str, now: int, limit: int) -> list[str]:
    sql = "SELECT trace FROM trace_pieces WHERE namespace = ? AND due_at <= ? ORDER BY due_at LIMIT ?"
    return [*dict.fromkeys(trace for (trace,) in tx.rows(sql, namespace, now, limit))]


def traces_of_namespace(tx: Transaction, namespace: str) -> list[str]:
    return [
        trace
        for (trace,) in tx.rows("SELECT DISTINCT trace FROM trace_pieces WHERE namespace = ?", namespace)
    ]


def bytes_by_token(tx: Transaction, namespace: str) -> dict[str, int]:
    sql = "SELECT token_id, sum(size) FROM trace_pieces WHERE namespace = ? AND size > 0 GROUP BY token_id"
    return {token_id: int(size) for token_id, size in tx.rows(sql, namespace)}


def count_unrecorded(tx: Transaction) -> int:
    return int(tx.value("SELECT count(*) FROM trace_pieces WHERE size > 0"))


def save(tx: Transaction, pieces: Sequence[Piece]) -> None:
    _lock(tx, pieces)
    sql = "UPDATE trace_pieces SET state = ?, due_at = ? WHERE trace = ? AND digest = ?"
    tx.run_many(sql, [(each.state, each.due_at, *each[:2]) for each in pieces])


def replace_spans(tx: Transaction, scrubbed: Sequence[tuple[Piece, bytes]]) -> None:
    sql = "UPDATE trace_pieces SET spans = ? WHERE trace = ? AND digest = ?"
    tx.run_many(sql, [(spans, *piece[:2]) for piece, spans in scrubbed])


def remove(tx: Transaction, pieces: Sequence[Piece]) -> None:
    _lock(tx, pieces)
    tx.run_many("DELETE FROM trace_pieces WHERE trace = ? AND digest = ?", [each[:2] for each in pieces])


def follow_rename(tx: Transaction, namespace: str, old: str, new: str) -> None:
    tx.run("UPDATE trace_pieces SET repo = ? WHERE namespace = ? AND repo = ?", new, namespace, old)


def remove_of_repo(tx: Transaction, namespace: str, name: str) -> None:
    tx.run("DELETE FROM trace_pieces WHERE namespace = ? AND repo = ?", namespace, name)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM trace_pieces WHERE namespace = ?", namespace)


def pull_in(tx: Transaction, now: int, slack_ms: int) -> None:
    """Makes due the pieces that arrived in what is now the future."""
    tx.run(
        "UPDATE trace_pieces SET arrived_at = ?, due_at = ? WHERE arrived_at > ?", now, now, now + slack_ms
    )


def unrecorded_of_session(tx: Transaction, namespace: str, session: str) -> list[Piece]:
    """Finds the pieces that have yet to become runs, and whose spans name a session or whose trace is one."""
    holds = "instr(spans, ?)" if tx.is_sqlite else "position(? IN spans)"
    sql = (
        f"SELECT {_COLUMNS} FROM trace_pieces WHERE namespace = ? AND size > 0 "
        f"AND (trace_id = ? OR {holds} > 0)"
    )
    return [
        Piece(*row) for row in tx.rows(sql, namespace, session, b'"session":' + msgspec.json.encode(session))
    ]
