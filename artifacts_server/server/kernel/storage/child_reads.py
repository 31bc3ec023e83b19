"""Reading the catalog from a child process, beside the server that has it open."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from artifacts_server.common import defaults
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import pack_cache_folder
from artifacts_server.server.kernel.storage.pack_store import FolderStore, PackStore
from artifacts_server.server.kernel.storage.sqlite.database import SqliteTransaction, connect_reader

T = TypeVar("T")


class Reads(Protocol):
    """Connections to the catalog, one for each thread, and the packs."""

    packs: PackStore

    def read(self, work: Callable[[Transaction], T]) -> T: ...


def open_reads(settings: Settings) -> Reads:
    state = defaults.state_folder(settings.data.resolve())
    if not (settings.database_url and settings.bucket_url):
        return FileReads(state)
    from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
    from artifacts_server.server.kernel.storage.cluster.sessions import SessionReads

    packs = BucketStore(settings.bucket_url, pack_cache_folder(state))
    return SessionReads(settings.database_url.get_secret_value(), packs)


class FileReads:
    def __init__(self, state: Path) -> None:
        self._state, self._own = state, threading.local()
        self.packs: PackStore = FolderStore(defaults.pack_folder(state))

    def read(self, work: Callable[[Transaction], T]) -> T:
        if not hasattr(self._own, "reader"):
            self._own.reader = connect_reader(self._state)
        try:
            self._own.reader.execute("BEGIN")
            return work(SqliteTransaction(self._own.reader))
        finally:
            self._own.reader.rollback()
