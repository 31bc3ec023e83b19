"""The data folder of one machine, which is never opened with the wrong catalog."""

from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.storage import cluster_mark, durable
from artifacts_server.server.kernel.storage.pack_store import FolderStore
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.work_folder import WorkFolder, new_admin_token

_RECOVERY = (
    "Nothing was changed. Put the right .state folder back, or fill a new data folder with "
    "`artifacts restore BACKUP --data NEW` or, from the bare repos here, `artifacts adopt {path} --data NEW`"
)


class DataFolder(WorkFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.catalog_file = defaults.catalog_file(self.state)
        self.packs = FolderStore(defaults.pack_folder(self.state))
        self._clean_stop = self.state / "stopped-cleanly"
        try:
            cluster_mark.refuse(self.state)
            self._match_catalog_and_packs()
            self.repos_are_current = (
                self._clean_stop.exists() and self._clean_stop.read_text() == self._inodes()
            )
            self._clean_stop.unlink(missing_ok=True)
            durable.sync(self.state)
            self.start_afresh()
        except BaseException:
            self.close()
            raise

    def _match_catalog_and_packs(self) -> None:
        (in_catalog, has_repos), in_store = versions.look_at(self.catalog_file), self.packs.instance()
        matched = in_catalog and in_catalog == in_store
        if not matched and (
            in_store or has_repos or self.packs.holds_packs() or any(self.path.glob("[!.]*/*.git"))
        ):
            fault = "does not belong with its pack store" if in_catalog else "is missing"
            recovery = _RECOVERY.format(path=self.path)
            raise CannotStart(f"{self.path} has been used before, but its catalog {fault}. {recovery}")
        instance = versions.migrate(self.catalog_file)
        if not in_store:
            self.packs.claim(instance)

    def mend(self) -> None:
        """Does nothing: this folder is the data itself, so nobody empties it."""

    def own_admin_token(self) -> str:
        file = defaults.admin_token_file(self.path)
        if not file.exists():
            durable.write_private(file, f"{new_admin_token()}\n")
        token = file.read_text(encoding="utf-8-sig").strip()
        if not token:
            raise CannotStart(f"{file} is empty; delete it to get a new admin token")
        return token

    def mark_clean_stop(self) -> None:
        """Records that the bare repos are complete. They were written without syncing, so it syncs first."""
        durable.sync_file_system(self.path)
        durable.write_private(self._clean_stop, self._inodes())

    def _inodes(self) -> str:
        """Gives the folders' inodes, which change if `.state` is copied, or moved away from the repos."""
        return f"{self.path.stat().st_ino} {self.state.stat().st_ino}"
