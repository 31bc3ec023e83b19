"""A node's data folder. It holds nothing that the cluster does not, and starts empty."""

from threading import Lock

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.storage import cluster_mark, durable
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.cluster.joining import Cluster
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.work_folder import WorkFolder


class NodeFolder(WorkFolder):
    repos_are_current = True
    _mending = Lock()

    def enter(self, cluster: Cluster) -> None:
        found = versions.look_at(defaults.catalog_file(self.state)).instance
        if found and found != cluster.moved_from:
            raise CannotStart(
                f"{self.path} holds a single machine's data: move it into the cluster with "
                "`artifacts migrate`, or give this node another folder with --data"
            )
        self._cluster = cluster
        cluster_mark.put(self.state)
        self.start_afresh()

    def own_admin_token(self) -> str:
        """The cluster's, and in the usual file too, so that the CLI on this machine finds it."""
        token = self._cluster.admin_token()
        durable.write_private(defaults.admin_token_file(self.path), f"{token}\n")
        return token

    def replace_admin_token(self, configured: str) -> None:
        self._cluster.replace_admin_token(configured)
        super().replace_admin_token(configured)

    def mend(self) -> None:
        with self._mending:
            if not (self.empty_repo / "HEAD").exists():
                durable.make_folder(self.state, mode=0o700)
                cluster_mark.put(self.state)
                bare_folder.BareFolder(self.empty_repo).erase()
                bare_folder.create_empty(self.empty_repo)

    def mark_clean_stop(self) -> None:
        """The next start trusts nothing here."""
