"""Opening the data folder: one server at a time, and never with the wrong catalog."""

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from artifacts_server import layout
from artifacts_server.errors import CannotStart
from artifacts_server.storage import bare_folder, durable
from artifacts_server.storage.catalog import migrations
from artifacts_server.storage.pack_store import PackStore
from artifacts_server.tasks import opened_in_thread

_RECOVERY = (
    "Nothing was changed. Put the right .state folder back, or fill a new data folder with "
    "`artifacts restore BACKUP --data NEW` or, from the bare repos here, `artifacts adopt {path} --data NEW`"
)


def take_lock(state: Path, refusal: str) -> int:
    """The kernel drops this lock with the process, so a crash leaves none behind."""
    descriptor = os.open(state / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise CannotStart(refusal) from None
    return descriptor


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.state = layout.state_folder(self.path)
        self.catalog_file = layout.catalog_file(self.state)
        self.packs = PackStore(layout.pack_folder(self.state))
        self.temporary = self.state / "tmp"
        self.empty_repo = self.temporary / "empty.git"
        self._clean_stop = self.state / "stopped-cleanly"
        durable.make_folder(self.state, mode=0o700)
        self._lock = take_lock(self.state, f"another server is already using the data folder {self.path}")
        try:
            self._match_catalog_and_packs()
            self.stopped_cleanly = self._clean_stop.exists() and self._clean_stop.read_text() == self._place()
            self._clean_stop.unlink(missing_ok=True)
            durable.sync(self.state)
            shutil.rmtree(self.temporary, ignore_errors=True)
            bare_folder.create_empty(self.empty_repo)
        except BaseException:
            self.close()
            raise

    def _match_catalog_and_packs(self) -> None:
        (in_catalog, has_repos), in_store = migrations.look_at(self.catalog_file), self.packs.instance()
        matched = in_catalog and in_catalog == in_store
        if not matched and (
            in_store or has_repos or self.packs.holds_packs() or any(self.path.glob("[!.]*/*.git"))
        ):
            fault = "does not belong with its pack store" if in_catalog else "is missing"
            recovery = _RECOVERY.format(path=self.path)
            raise CannotStart(f"{self.path} has been used before, but its catalog {fault}. {recovery}")
        instance = migrations.migrate(self.catalog_file)
        if not in_store:
            self.packs.claim(instance)

    def admin_token(self) -> str:
        """Made at the first start that has none configured."""
        file = layout.admin_token_file(self.path)
        if not file.exists():
            durable.write_private(file, f"art_admin_{secrets.token_hex(32)}\n")
        token = file.read_text(encoding="utf-8-sig").strip()
        if not token:
            raise CannotStart(f"{file} is empty; delete it to get a new admin token")
        return token

    @asynccontextmanager
    async def workspace(self) -> AsyncIterator[Path]:
        """A temporary folder on the pack store's file system, so that its files can be linked there."""
        async with opened_in_thread(lambda: tempfile.TemporaryDirectory(dir=self.temporary)) as path:
            yield Path(path)

    def mark_clean_stop(self) -> None:
        """The bare repos are complete. They were written without syncing, so that happens now."""
        os.sync()
        durable.write_private(self._clean_stop, self._place())

    def _place(self) -> str:
        """Changes when `.state` is copied or moved, perhaps without the bare repos."""
        return f"{self.path.stat().st_ino} {self.state.stat().st_ino}"

    def close(self) -> None:
        os.close(self._lock)
