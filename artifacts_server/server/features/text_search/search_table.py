"""The text index of a cluster: a table that every node's index process writes, under a lock of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from artifacts_server.server.features.text_search.index_store import IndexStore
from artifacts_server.server.kernel.catalog.database import Work
from artifacts_server.server.kernel.catalog.transaction import NotReady, Transaction
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from artifacts_server.server.kernel.storage.cluster.joining import TAKE_INDEX_LOCK
from artifacts_server.server.kernel.storage.cluster.sessions import (
    BEGIN_READING,
    IDLE_TRANSACTIONS,
    PATIENT_SECONDS,
    PostgresTransaction,
    Session,
)

T = TypeVar("T")


class SearchTable(IndexStore):
    def __init__(self, database_url: str, bucket_url: str, cache: Path) -> None:
        self.packs = BucketStore(bucket_url, cache)
        self._url = database_url
        self._own = threading.local()
        self._writing = Session(database_url, f"SET {IDLE_TRANSACTIONS} = '{PATIENT_SECONDS}s'")
        self._writing_lock = threading.Lock()

    def read(self, work: Work[T]) -> T:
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
