"""A server's data as another process reads it, for a backup or a check. The server may be writing."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.pack_store import PackStore


class StoredData(ABC):
    packs: PackStore
    folder: Path
    """A folder with room for temporary files, on the file system where `packs` opens them."""

    @abstractmethod
    def instance(self) -> str:
        """Reads the catalog's id. It refuses a catalog that is missing, or does not belong with its packs."""

    @abstractmethod
    def admin_token(self) -> str | None:
        """Reads the stored admin token, or returns None if the server is given one."""

    @abstractmethod
    def held(self) -> AbstractContextManager[None]:
        """Keeps each file that the catalog lists during the block from being deleted before its end."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def catalog_faults(self) -> list[str]: ...

    @abstractmethod
    def snapshot(self, file: Path) -> None:
        """Fills an empty file with a SQLite catalog of one moment."""

    @abstractmethod
    def copy_file(self, key: str, destination: Path) -> None:
        """Copies out the stored file `key`, which is like `packs/NAME.idx` or `lfs/NAME`."""

    @abstractmethod
    def lfs_is_sound(self, stored: LfsObject) -> bool: ...

    def drop_copies(self) -> None:  # noqa: B027
        """Deletes the local copies of the packs that had to be downloaded."""
