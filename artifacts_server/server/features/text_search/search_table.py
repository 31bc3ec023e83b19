"""The text index of a cluster: a table that every node's index process writes, under a lock of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from artifacts_server.server.features.text_search.index_store import IndexStore
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.cluster.joining import TAKE_INDEX_LOCK
from artifacts_server.server.kernel.storage.cluster.sessions import (
    IDLE_TRANSACTIONS,
    PATIENT_SECONDS,
    PostgresTransaction,
    Session,
)


class SearchTable(IndexStore):
    def __init__(self, database_url: str) -> None:
        self._writing = Session(database_url, f"SET {IDLE_TRANSACTIONS} = '{PATIENT_SECONDS}s'")
        self._writing_lock = threading.Lock()

    @contextmanager
    def locked_write(self) -> Iterator[Transaction]:
        session = self._writing

        def begin() -> None:
            session.unsent = [("BEGIN", ())]
            session.send(TAKE_INDEX_LOCK)

        with self._writing_lock:
            session.attempt(begin)
            try:
                with session.explained():
                    yield PostgresTransaction(session)
                    session.send("COMMIT")
            except BaseException:
                session.close()
                raise

    def wipe(self) -> bool:
        """Does nothing, since the database wipes its dead rows itself."""
        return True

    def close(self) -> None:
        self._writing.close()
