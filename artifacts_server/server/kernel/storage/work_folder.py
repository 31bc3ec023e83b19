"""What every server needs of its data folder: to be alone in it, and room for temporary files."""

import fcntl
import os
import secrets
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import SecretStr

from artifacts_server.common import defaults
from artifacts_server.common.concurrency import opened_in_thread
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.storage import durable
from artifacts_server.server.kernel.storage.bare import bare_folder

MOST_BYTES = 128 << 20
SHARE_OF_DISK = 8
# With more than this free, nothing is set aside yet.
PLENTY_BYTES = 2 << 30
FULL = "the server's disk is full"


class DiskReserve:
    """A file that holds some of the disk back, so that there is room to work in once the disk is full."""

    def __init__(self, state: Path) -> None:
        self._file = state / "reserve"
        self.size = min(MOST_BYTES, shutil.disk_usage(state).total // SHARE_OF_DISK)
        self.borrowers = 0
        """The number of requests that use the reserve. While any does, no other write may take that room."""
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


def take_lock(state: Path, refusal: str) -> int:
    """Locks the folder, and returns the descriptor. The lock ends with the process, even in a crash."""
    descriptor = os.open(state / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise CannotStart(refusal) from None
    return descriptor


def new_admin_token() -> str:
    return f"art_admin_{secrets.token_hex(32)}"


class WorkFolder(ABC):
    repos_are_current: bool
    """Whether every bare repo is up to date with the catalog."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.state = defaults.state_folder(self.path)
        self.temporary = defaults.temporary_folder(self.state)
        self.empty_repo = self.temporary / "empty.git"
        durable.make_folder(self.state, mode=0o700)
        self._lock = take_lock(self.state, f"another server is already using the data folder {self.path}")
        self.reserve = DiskReserve(self.state)
        if self.reserve.is_disk_full():  # Starting takes some room too.
            self.reserve.release()

    def start_afresh(self) -> None:
        shutil.rmtree(self.temporary, ignore_errors=True)
        bare_folder.create_empty(self.empty_repo)

    @asynccontextmanager
    async def workspace(self) -> AsyncIterator[Path]:
        """Makes a temporary folder on the pack store's file system, so its files can be linked there."""
        async with opened_in_thread(self._new_workspace) as path:
            yield Path(path)

    def _new_workspace(self) -> tempfile.TemporaryDirectory[str]:
        self.mend()
        return tempfile.TemporaryDirectory(dir=self.temporary)

    def free_bytes(self) -> int:
        self.mend()
        return shutil.disk_usage(self.path).free

    @abstractmethod
    def mend(self) -> None:
        """Puts back what somebody may have removed while the server runs."""

    def admin_token(self, configured: SecretStr | None) -> str:
        if not configured:
            return self.own_admin_token()
        self.replace_admin_token(token := configured.get_secret_value())
        return token

    @abstractmethod
    def own_admin_token(self) -> str:
        """Gives the admin token of a server that has none configured. It is made when first needed."""

    def replace_admin_token(self, configured: str) -> None:
        """Deletes a stored token that was replaced, so that a start without the setting cannot revive it."""
        file = defaults.admin_token_file(self.path)
        if file.exists() and file.read_text(encoding="utf-8-sig").strip() != configured:
            file.unlink()
            durable.sync(self.state)

    @abstractmethod
    def mark_clean_stop(self) -> None: ...

    def close(self) -> None:
        os.close(self._lock)
