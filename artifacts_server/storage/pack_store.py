"""Large packs, as immutable files in one folder."""

import fcntl
import secrets
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from artifacts_server.git.packs import PackFiles
from artifacts_server.storage import durable
from artifacts_server.storage.catalog.packs import StoredPack

# A pack is stored moments before its transaction. This is far longer than that can take.
LEAST_ORPHAN_AGE_SECONDS = 600


class PackStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._instance_file = folder / "instance"

    def instance(self) -> str | None:
        return self._instance_file.read_text().strip() if self._instance_file.exists() else None

    def claim(self, instance: str) -> None:
        durable.make_folder(self.folder)
        durable.write_private(self._instance_file, instance + "\n")

    def holds_packs(self) -> bool:
        return any(self.folder.glob("*.pack"))

    def files(self, name: str) -> PackFiles:
        return PackFiles(self.folder / f"{name}.pack")

    def put(self, source: PackFiles) -> StoredPack:
        """The name is random, not a checksum, so a sweep can never race with the same pack's return."""
        name = secrets.token_hex(20)
        stored = self.files(name)
        source.idx.touch()
        source.pack.touch()
        durable.link({source.idx: stored.idx, source.pack: stored.pack})
        return StoredPack(name, stored.pack.stat().st_size, stored.count_objects())

    def discard(self, name: str) -> None:
        stored = self.files(name)
        stored.pack.unlink(missing_ok=True)
        stored.idx.unlink(missing_ok=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        """While any process is inside this, no listed pack is deleted."""
        with self._instance_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def unheld(self) -> Iterator[bool]:
        """False while the packs are `held`. Otherwise nobody can begin to hold them until this ends."""
        with self._instance_file.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def sweep(self, listed: Container[str], least_age: float = LEAST_ORPHAN_AGE_SECONDS) -> None:
        """Remove what a crash left between the pack store and the catalog."""
        cutoff = time.time() - least_age
        for path in self.folder.iterdir():
            if path.suffix in (".pack", ".idx", ".unfinished") and path.stem not in listed:
                with suppress(FileNotFoundError):  # A refused write removes its own.
                    if path.stat().st_mtime <= cutoff:
                        path.unlink()
