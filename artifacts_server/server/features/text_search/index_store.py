"""What the index process needs of storage. It has connections of its own, and never the catalog's writer."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TypeVar

from artifacts_server.server.kernel.catalog.database import Work
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.pack_store import PackStore

T = TypeVar("T")


class IndexStore(ABC):
    """Several threads may use it at once."""

    packs: PackStore

    @abstractmethod
    def read(self, work: Work[T]) -> T:
        """With a view of both the catalog and the index."""

    @abstractmethod
    def turn(self) -> AbstractContextManager[Transaction]:
        """A durable write to the index. One runs at a time, on all servers together."""

    @abstractmethod
    def wipe(self) -> bool:
        """Takes what was removed off the disk. False if a reader has kept some of it there."""

    @abstractmethod
    def close(self) -> None: ...
