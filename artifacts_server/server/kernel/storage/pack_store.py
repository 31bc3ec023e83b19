"""Large packs and LFS objects, as immutable files. On one machine they are in a folder."""

import fcntl
import hashlib
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import StoredPack
from artifacts_server.server.kernel.catalog.transaction import batches
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.storage import durable

_SUFFIXES = (".pack", ".idx", ".unfinished")
# A file's time comes from a coarser clock than ours.
_CLOCK_SLACK_SECONDS = 0.05


def oid_of(name: str) -> str:
    return name.partition("-")[0]


def has_its_hash(file: Path) -> bool:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest() == oid_of(file.name)


class LfsStore(ABC):
    block_bytes: int
    """The number of bytes to read at a time."""

    def put(self, oid: str, source: Path) -> LfsObject:
        """Stores an object under a name with a random end, so that no sweep can race with its return."""
        self.put_as(name := f"{oid}-{secrets.token_hex(12)}", source)
        return LfsObject(oid, source.stat().st_size, name)

    def blocks(self, stored: LfsObject) -> Iterator[bytes]:
        for start in range(0, stored.size, self.block_bytes):
            yield self.read(stored.file, start, min(start + self.block_bytes, stored.size))

    @abstractmethod
    def put_as(self, name: str, source: Path) -> None:
        """Stores a file under `name`, and returns once it is durable."""

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> bytes:
        """Reads a range of a file's bytes. It may raise FileNotFoundError."""

    @abstractmethod
    def discard(self, name: str) -> None: ...

    @abstractmethod
    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        """Lists the names of the files older than `seconds`, some at a time."""


class LfsFolder(LfsStore):
    block_bytes = 1 << 20

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put_as(self, name: str, source: Path) -> None:
        durable.make_folder(self.folder)
        source.touch()
        durable.link({source: self.folder / name})

    def read(self, name: str, start: int, stop: int) -> bytes:
        with (self.folder / name).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), stop - start, start)

    def discard(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        cutoff, names = time.time() - seconds, []
        for path in self.folder.glob("*-*"):
            with suppress(FileNotFoundError):
                names += [path.name] if path.stat().st_mtime <= cutoff else []
        yield from batches(names)


class PackStore(ABC):
    orphan_seconds: float
    """A time far longer than can pass between the storing of a pack and its transaction."""
    sweep_seconds: float
    """The time between two sweeps through every name."""
    lfs: LfsStore
    """The LFS objects, which are kept beside the packs and held whenever they are."""

    def orphan_age(self) -> float:
        """Gives the seconds after which a pack that the catalog does not list never will be listed."""
        return self.orphan_seconds

    def put(self, source: PackFiles) -> StoredPack:
        """Stores a pack under a random name, not its checksum, so that no sweep can race with its return."""
        self.put_as(name := secrets.token_hex(20), source)
        return StoredPack(name, source.pack.stat().st_size, source.count_objects())

    @abstractmethod
    def put_as(self, name: str, source: PackFiles) -> None:
        """Stores a pack under `name`, and returns once it is durable."""

    @abstractmethod
    def open_all(self, names: Sequence[str]) -> list[PackFiles]:
        """Finds the packs on this machine's disk. It may raise `NotReady`, so call it in a transaction."""

    @abstractmethod
    def discard(self, name: str) -> None: ...

    @abstractmethod
    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        """Lists the names of whole and unfinished packs older than `seconds`, some at a time."""

    @abstractmethod
    def instance(self) -> str | None:
        """Reads the id of the catalog that this store belongs with."""

    @abstractmethod
    def claim(self, instance: str) -> None: ...

    @abstractmethod
    def try_lock_for_deletion(self) -> AbstractContextManager[bool]:
        """Tries to take the lock for deleting packs, and says whether it has it.

        It fails while a backup or a check needs every pack to stay. None of those begins while it is held.
        """

    def abort_uploads(self, seconds: float) -> None:  # noqa: B027
        """Aborts the uploads that began `seconds` ago or earlier, and that `older_than` does not list."""

    def holds_packs(self) -> bool:
        return any(self.older_than(-self.orphan_seconds))


class FolderStore(PackStore):
    orphan_seconds = 600
    sweep_seconds = 0
    lfs: LfsFolder

    def __init__(self, folder: Path) -> None:
        self.folder, self.lfs = folder, LfsFolder(folder.with_name("lfs"))
        self._instance_file = folder / "instance"
        self._opened_at = time.time()

    def orphan_age(self) -> float:
        """Caps the age at this process's own. Only it stores packs here, so no older one is on its way."""
        return min(self.orphan_seconds, time.time() - self._opened_at + _CLOCK_SLACK_SECONDS)

    def instance(self) -> str | None:
        return self._instance_file.read_text().strip() if self._instance_file.exists() else None

    def claim(self, instance: str) -> None:
        durable.make_folder(self.folder)
        durable.write_private(self._instance_file, instance + "\n")

    def files(self, name: str) -> PackFiles:
        return PackFiles(self.folder / f"{name}.pack")

    def open_all(self, names: Sequence[str]) -> list[PackFiles]:
        return [self.files(name) for name in names]

    def put_as(self, name: str, source: PackFiles) -> None:
        stored = self.files(name)
        source.idx.touch()
        source.pack.touch()
        durable.link({source.idx: stored.idx, source.pack: stored.pack})

    def discard(self, name: str) -> None:
        for suffix in _SUFFIXES:
            (self.folder / f"{name}{suffix}").unlink(missing_ok=True)

    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        cutoff, names = time.time() - seconds, []
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):  # A refused write removes its own.
                names += [path.stem] if path.suffix in _SUFFIXES and path.stat().st_mtime <= cutoff else []
        yield from batches(names)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps every process from deleting a listed pack, until the block ends."""
        with self._instance_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def try_lock_for_deletion(self) -> Iterator[bool]:
        with self._instance_file.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
