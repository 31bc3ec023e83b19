"""Copies of the bucket's packs on a node's disk, since git needs files."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock

from artifacts_server.server.kernel.catalog.transaction import NotReady
from artifacts_server.server.kernel.git.packs import PackFiles


class PackCache:
    def __init__(self, folder: Path, fetch: Callable[[Path], Iterator[memoryview]]) -> None:
        """`fetch` gives the contents of one of a pack's files, in parts."""
        self._folder, self._fetch = folder, fetch
        self._downloading = [Lock() for _ in range(64)]
        self._awaited: list[Sequence[str]] = []

    def files(self, name: str) -> tuple[Path, Path]:
        files = PackFiles(self._folder / f"{name}.pack")
        return files.pack, files.idx

    def keep(self, name: str, source: PackFiles) -> None:
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            for file, copy in zip((source.pack, source.idx), self.files(name), strict=True):
                copy.hardlink_to(file)

    def open_all(self, names: Sequence[str]) -> list[PackFiles]:
        if not all(map(self._use, names)):
            raise NotReady(partial(self._download_all, names))
        return [PackFiles(self.files(name)[0]) for name in names]

    def _use(self, name: str) -> bool:
        """A file's time says when it was last wanted."""
        try:
            for file in self.files(name):
                os.utime(file)
        except FileNotFoundError:
            return False
        return True

    def _download_all(self, names: Sequence[str]) -> None:
        """None is evicted meanwhile, or a repo larger than the cache would never be whole."""
        self._awaited.append(names)
        try:
            for name in names:
                with self._downloading[hash(name) % len(self._downloading)]:
                    if not self._use(name):
                        for file in self.files(name):
                            self._download(file)
            for name in names:
                self._use(name)
        finally:
            self._awaited.remove(names)

    def _download(self, file: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".unfinished") as unfinished:
            unfinished.writelines(self._fetch(file))
            unfinished.flush()
            file.unlink(missing_ok=True)
            file.hardlink_to(unfinished.name)

    def entries(self) -> list[tuple[float, int, str]]:
        """When each copy was last wanted, its size and its name. The longest unused comes first."""
        found = []
        for pack in self._folder.glob("*.pack"):
            with suppress(FileNotFoundError):
                about = pack.stat()
                found.append((about.st_mtime, about.st_size + PackFiles(pack).idx.stat().st_size, pack.stem))
        return sorted(found)

    def evict(self, name: str) -> None:
        if not any(name in names for names in list(self._awaited)):
            for file in self.files(name):
                file.unlink(missing_ok=True)
