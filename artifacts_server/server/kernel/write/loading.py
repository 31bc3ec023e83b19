"""The rows that a batch of writes is checked against, read with one statement for each table."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from artifacts_server.server.kernel.auth.credentials import Confirmation
from artifacts_server.server.kernel.catalog import lfs, refs, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.hooks import Landing
from artifacts_server.server.kernel.write import rules
from artifacts_server.server.kernel.write.quotas import Quotas, Rates


class Known:
    """The rows that some changes concern. The batch keeps them up to date as it accepts each write."""

    def __init__(
        self,
        tx: Transaction,
        catalog: Catalog,
        rates: Rates,
        landings: Sequence[Landing],
        changes: Sequence[Change],
    ) -> None:
        """Loads the rows in one round trip, or two if a name has gained a repo or a repo has lost objects."""
        self._tx, self._catalog, self._landings = tx, catalog, landings
        self.refs: dict[str, dict[bytes, str]] = defaultdict(dict)
        self.lfs: dict[tuple[str, str], LfsObject] = {}
        self.locked: set[Hashable] = set()
        tx.together(lambda: self._load(rates, changes))
        found = [(self.repo_of(change), change.destination.repo, change) for change in changes]
        if late := [
            (repo, change)
            for repo, presumed, change in found
            if repo and (not presumed or repo.may_have_lost_commits != presumed.may_have_lost_commits)
        ]:
            tx.together(lambda: self._load_contents(late))

    def repo_of(self, change: Change) -> Repo | None:
        destination = change.destination
        return self.repos.get(destination.repo.id if destination.repo else self.ids.get(destination.key, ""))

    def _load(self, rates: Rates, changes: Sequence[Change]) -> None:
        tx = self._tx
        addresses = [change.destination.address for change in changes]
        presumed = [(change.destination.repo, change) for change in changes if change.destination.repo]
        named = [change.destination.address for change in changes if not change.destination.repo]
        self.grants = Confirmation(tx, [address.grant for address in addresses])
        found = repos.by_ids(tx, {repo.id for repo, _ in presumed})
        found += repos.by_names(tx, {(address.namespace, address.name) for address in named})
        self.repos = {repo.id: repo for repo in found}
        self.ids = {repos.name_key(repo.namespace, repo.name): repo.id for repo in found}
        self.quotas = Quotas(
            tx, rates, {address.namespace for address in addresses}, [address.grant for address in named]
        )
        self._load_contents(presumed)
        for landing in self._landings:
            landing.load_for_names([change for change in changes if not change.destination.repo])
        self.lfs |= lfs.among(
            tx,
            {(change.lfs_source, each.oid) for change in changes if change.lfs_source for each in change.lfs},
        )

    def _load_contents(self, found: Sequence[tuple[Repo, Change]]) -> None:
        if not found:
            return
        tx, ranges = self._tx, set()
        for repo, change in found:
            for update in change.updates:
                ranges.update([(repo.id, *span) for span in rules.ranges_to_load(update)])
                # If the default branch exists, a new branch need not look for others.
                if not change.runs_ref and update.creates:
                    ranges.add((repo.id, repo.head, repo.head + b"\0"))
        for repo_id, name, target in refs.in_ranges(tx, ranges):
            self.refs[repo_id][name] = target
        for landing in self._landings:
            landing.load(found)
        self.lfs |= lfs.among(tx, {(repo.id, each.oid) for repo, change in found for each in change.lfs})
        self.locked |= self._catalog.locked_among(tx, {repo.id for repo, change in found if change.yields})
