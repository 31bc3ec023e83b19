"""Disk space that is set aside, because even deleting takes some room."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 128 << 20
SHARE_OF_DISK = 8
# With more than this free, nothing is set aside yet.
PLENTY_BYTES = 2 << 30
FULL = "the server's disk is full"


class DiskReserve:
    def __init__(self, state: Path) -> None:
        self._file = state / "reserve"
        self.size = min(MOST_BYTES, shutil.disk_usage(state).total // SHARE_OF_DISK)
        self.borrowers = 0
        """While any request uses the reserve, no other write may take that room."""
        self._lock = threading.Lock()

    def is_disk_full(self) -> bool:
        """Says whether less is free than the reserve's own size."""
        return shutil.disk_usage(self._file.parent).free < self.size

    def release(self) -> None:
        with self._lock:
            self._file.unlink(missing_ok=True)

    def refill(self) -> None:
        """Sets aside as much as it may of what is free."""
        with self._lock, suppress(OSError):
            held = self._file.stat().st_size if self._file.exists() else 0
            free = shutil.disk_usage(self._file.parent).free
            if not self.borrowers and free < PLENTY_BYTES and (lacking := min(self.size - held, free)) > 0:
                with self._file.open("ab") as file:
                    for start in range(0, lacking, 1 << 20):  # A file system may compress zeros to nothing.
                        file.write(os.urandom(min(lacking - start, 1 << 20)))
