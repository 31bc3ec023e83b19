"""Connections to PostgreSQL, and transactions that cross the network as seldom as they can."""

import os
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from threading import Lock
from typing import Any, TypeVar

import psycopg
from cachetools import LRUCache, cached
from psycopg.adapt import Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown

from artifacts_server.errors import InvalidInput, Outage, Refusal, Unavailable
from artifacts_server.server.kernel.catalog.transaction import NotReady, Rows, Transaction, marks
from artifacts_server.server.kernel.storage.pack_store import PackStore

AWAY = "the database is not available"
# A server that is frozen or cut off loses its locks after this.
ABANDONED_SECONDS = 3
# This limit is for work that may itself pause for longer, between two of its statements.
PATIENT_SECONDS = 30
IDLE_TRANSACTIONS = "idle_in_transaction_session_timeout"
BEGIN_READING = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())
_DEFAULTS = {
    "application_name": "artifacts-server",
    "connect_timeout": 3,
    # Of several hosts, the one that takes writes: after a switchover, the old one may come back as a standby.
    "target_session_attrs": "read-write",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_SETUP = """
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    -- The queries are written for SQLite's planner: indexes and nested loops.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_material = off; SET max_parallel_workers_per_gather = 0; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_ORDERED_JOIN = re.compile(
    r"CROSS JOIN (?P<table>\w+)(?: AS (?P<alias>\w+))? ON (?P<on>.*?)(?= WHERE | (?:CROSS|LEFT) JOIN )"
)
_TRANSLATED_BYTES = 2 << 20
_STATEMENTS_AT_ONCE = 1000
# A plan that was made while a table was tiny may use any of its indexes.
_REPLAN_AFTER_STATEMENTS = 2000

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]


class _Text(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer:
        """Encodes text without NUL, which PostgreSQL lacks. Only copies of what git holds can have one."""
        return obj.replace("\0", "\ufffd").encode("utf-8", "replace")


def connect(url: str, setup: str = "") -> psycopg.Connection[Any]:
    options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
    connection = psycopg.connect(autocommit=True, **options)
    try:
        connection.adapters.register_dumper(str, _Text)
        connection.prepared_max = 300
        connection.execute(f"{_SETUP}; {setup}".encode())
    except BaseException:
        connection.close()
        raise
    return connection


def _as_lateral_join(join: re.Match[str]) -> str:
    """Spells out what CROSS JOIN means to SQLite. OFFSET keeps the planner from turning the join round."""
    table, name = join["table"], join["alias"] or join["table"]
    return f"CROSS JOIN LATERAL (SELECT * FROM {table} AS {name} WHERE {join['on']} OFFSET 0) AS {name}"


@lru_cache(1024)
def translated(sql: str) -> str:
    """Translates a statement for PostgreSQL. It is cached, so the statement must not grow with its rows."""
    return _translated(sql)


def _translated(sql: str) -> str:
    """Replaces SQLite's names of functions, and the hints for its planner."""
    sql = re.sub(r"INDEXED BY \w+ ", "", _ORDERED_JOIN.sub(_as_lateral_join, sql))
    # This keeps EXISTS a look-up for each row. If it could simplify it, the planner would read the table.
    sql = sql.replace("EXISTS (SELECT 1 ", "EXISTS (SELECT generate_series(1, 1) ")
    return sql.replace("instr(", "strpos(").replace("json_array(", "json_build_array(")


@cached(LRUCache(_TRANSLATED_BYTES, getsizeof=len), lock=Lock())
def _for_psycopg(sql: str) -> bytes:
    return _translated(sql).replace("%", "%%").replace("?", "%s").encode()


class Session:
    """A connection that is made again when it has been lost. One thread uses it at a time."""

    def __init__(self, url: str, setup: str = "") -> None:
        self._url, self._setup = url, setup
        self._connection: psycopg.Connection[Any] | None = None
        self.unsent: list[Statement] = []
        self._since_planning = 0

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def send(self, sql: str, *values: object) -> psycopg.Cursor[Any]:
        """Sends a statement, after all those that wait to be sent, in one round trip."""
        return self.send_all([(sql, values)])[0]

    def send_all(self, wanted: Sequence[Statement]) -> list[psycopg.Cursor[Any]]:
        self._since_planning += len(self.unsent) + len(wanted)
        if self._since_planning > _REPLAN_AFTER_STATEMENTS:
            self._since_planning = 0
            self.unsent.append(("DISCARD PLANS", ()))
        statements, self.unsent, connection = [*self.unsent, *wanted], [], self.connection
        with connection.pipeline() if len(statements) > 1 else nullcontext():
            cursors = [connection.execute(_for_psycopg(text), given) for text, given in statements]
        return cursors[-len(wanted) :]

    def send_alone(self, sql: str, *values: object) -> list[Any]:
        """Sends a statement outside any pipeline, as a procedure that commits requires."""
        return self.connection.execute(_for_psycopg(sql), values, prepare=False).fetchall()

    @property
    def connection(self) -> psycopg.Connection[Any]:
        self._connection = self._connection or connect(self._url, self._setup)
        return self._connection

    def attempt(self, work: Callable[[], T]) -> T:
        """Runs `work`, and once more on a new connection if the old one turns out to be dead.

        The work must have no effect yet. A connection that died while idle is noticed only by using it.
        """
        if self.is_open:
            with suppress(Outage), self.explained():
                return work()
        self.close()
        with self.explained():
            return work()

    def value(self, sql: str, *values: object) -> Any:
        """Reads the one value of a statement, outside any transaction."""
        return self.attempt(lambda: self.send(sql, *values).fetchall()[0][0])

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the database's errors into ours, and closes the connection: the sure way to end its work."""
        try:
            yield
        except psycopg.Error as failure:
            is_lost = not self.is_open
            self.close()
            if is_lost or isinstance(failure, psycopg.errors.ReadOnlySqlTransaction):
                raise Outage(AWAY) from failure
            if isinstance(failure, psycopg.DataError):
                raise InvalidInput("Invalid request: a value does not fit its field") from failure
            if isinstance(failure, psycopg.OperationalError):
                raise Unavailable(f"the database refused: {failure.diag.message_primary}") from failure
            raise

    def cut(self) -> None:
        """Ends a wait for a server that has stopped answering. Any thread may call it."""
        with suppress(OSError, psycopg.Error):
            if connection := self._connection:
                with socket.socket(fileno=os.dup(connection.fileno())) as same:
                    same.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        connection, self._connection, self.unsent = self._connection, None, []
        if connection:
            connection.close()


class PostgresTransaction(Transaction):
    is_sqlite = False

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.has_written = False
        self._asked: dict[Statement, None] | None = None
        """The reads noted so far, while `together` finds out what its work reads."""
        self._answers: dict[Statement, list[Any]] = {}

    def together(self, work: Callable[[], T]) -> T:
        """Sends all of the reads of `work` in one round trip, by running it twice.

        The first time round, each read is only noted, and finds nothing.
        """
        asked: dict[Statement, None] = {}
        self._asked = asked
        try:
            with suppress(Refusal):
                work()
        finally:
            self._asked = None
        if asked:
            cursors = self._session.send_all([*asked])
            self._answers = {each: cursor.fetchall() for each, cursor in zip(asked, cursors, strict=True)}
        try:
            return work()
        finally:
            self._answers = {}

    def run(self, sql: str, *values: object) -> None:
        self.has_written = True
        if len(self._session.unsent) < _STATEMENTS_AT_ONCE:
            self._session.unsent.append((sql, values))
        else:
            self._session.send(sql, *values)

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        for values in rows:
            self.run(sql, *values)

    def change(self, sql: str, *values: object) -> int:
        count = self._session.send(sql, *values).rowcount
        self.has_written |= bool(count)
        return count

    def _as_query(self, rows: Rows) -> tuple[str, list[object]]:
        return f"VALUES {', '.join([f'({marks(rows[0])})'] * len(rows))}", [*chain.from_iterable(rows)]

    def _insert_numbered(self, key: str, sql: str, values: list[object], count: int) -> Iterable[int]:
        self.has_written = True
        return sorted(number for (number,) in self.rows(f"{sql} RETURNING {key}", *values))

    def among(self, query: str) -> str:
        return f"= ANY (ARRAY({query}))"

    def row(self, sql: str, *values: object) -> Any:
        return next(iter(self.rows(sql, *values)), None)

    def rows(self, sql: str, *values: object) -> list[Any]:
        if self._asked is not None:
            self._asked[sql, values] = None
            return []
        if self._answers and (sql, values) in self._answers:
            return self._answers[sql, values]
        return self._session.send(sql, *values).fetchall()


class SessionReads:
    """A session for each thread of a child process."""

    def __init__(self, url: str, packs: PackStore) -> None:
        self._url, self.packs, self._own = url, packs, threading.local()

    def read(self, work: Callable[[Transaction], T]) -> T:
        if not hasattr(self._own, "reader"):
            self._own.reader = Session(self._url)
        session: Session = self._own.reader

        def read() -> T:
            session.unsent = [BEGIN_READING]
            try:
                return work(PostgresTransaction(session))
            finally:
                if session.is_open:
                    session.send("ROLLBACK")

        while True:
            try:
                return session.attempt(read)
            except NotReady as first:
                first.prepare()
