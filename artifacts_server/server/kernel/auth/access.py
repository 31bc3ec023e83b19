"""Resolving a name in a request to the repo that the request is authorised for."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from artifacts_server.errors import Conflict, Forbidden, NotFound
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.credentials import AuthCache
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.tokens import Scope


class Address(NamedTuple):
    """A caller, and the repo that it named."""

    grant: Grant
    namespace: str
    name: str

    def find(self, tx: Transaction, scope: Scope) -> Repo | None:
        """Finds the repo if it exists, and requires the grant to cover it with `scope`."""
        repo = repos.by_name(tx, self.namespace, self.name)
        self.grant.require(scope, self.namespace, self.name, repo)
        return repo

    def get(self, tx: Transaction, scope: Scope = "read") -> Repo:
        return _existing(self.find(tx, scope))

    async def read(self, catalog: Catalog, scope: Scope = "read") -> Repo:
        return await catalog.read(lambda tx: self.get(tx, scope))

    def confirm(self, tx: Transaction, repo: Repo, scope: Scope) -> Repo:
        """Reloads a repo that was authorised earlier, and requires that the token still covers it."""
        return self.still_covered(credentials.confirmed(tx, self.grant), repos.by_id(tx, repo.id), scope)

    def still_covered(self, confirmed: Grant, latest: Repo | None, scope: Scope) -> Repo:
        repo = _existing(latest)
        if not confirmed.covers(repo.namespace, repo.name, repo.id):
            raise Forbidden(f"Insufficient permissions: the token no longer covers {self.name}")
        confirmed.require_scope(scope)
        return repo

    def require_free(self, confirmed: Grant, holder: Repo | None) -> None:
        """Requires that the caller may give a repo this name. `holder` is the repo that has it now."""
        confirmed.require("admin", self.namespace, self.name, holder)
        if holder:
            raise Conflict(f"repo already exists: {self.name}")

    def destination(self, tx: Transaction) -> "Destination":
        return Destination(self, _writable(self.find(tx, "append")))


class Destination(NamedTuple):
    """Where a write will land, decided before its body is read."""

    address: Address
    repo: Repo | None
    """The repo, or None if the write is to create or find it. Only its id is sure to be current."""

    @property
    def key(self) -> Hashable:
        return self.repo.id if self.repo else repos.name_key(self.address.namespace, self.address.name)

    def current(self, tx: Transaction) -> Repo | None:
        """Reloads the repo and requires it to be writable. Another write may have created it meanwhile."""
        grant, namespace, name = self.address
        latest = repos.by_id(tx, self.repo.id) if self.repo else repos.by_name(tx, namespace, name)
        self.require_writable(credentials.confirmed(tx, grant), latest)
        return latest

    def require_writable(self, confirmed: Grant, latest: Repo | None) -> None:
        if self.repo:
            self.address.still_covered(confirmed, latest, "append")
        else:
            confirmed.require("append", self.address.namespace, self.address.name, latest)
        _writable(latest)


class Destinations:
    """Authorises writes before their bodies are read. The commit point checks each again.

    It remembers only which repo a name means. Each request is checked against its own grant.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._found: AuthCache[Repo | None] = AuthCache(catalog)

    async def authorise(self, address: Address, *, has_body: bool = False) -> Destination:
        """Authorises a write, and finds its repo.

        With `has_body` and a token for a pattern, only the cache is asked, and the repo may be found later.
        """
        grant, namespace, name = address
        key = repos.name_key(namespace, name)
        if has_body and grant.pattern.endswith("*"):
            repo = self._found.known(key)
        else:
            repo = await self._found.get(key, lambda tx: repos.by_name(tx, namespace, name))
        grant.require("append", namespace, name, repo)
        return Destination(address, _writable(repo))

    def cache_setter(self) -> Callable[[Hashable, Repo], None]:
        """Returns a function that caches which repo a name means. See `AuthCache.learner`."""
        return self._found.cache_setter()


def latest(tx: Transaction, repo: Repo) -> Repo:
    """Reloads a repo by id, since its name may have changed hands after the request was authorised."""
    return _existing(repos.by_id(tx, repo.id))


def _existing(repo: Repo | None) -> Repo:
    if not repo:
        raise NotFound("Repository not found")
    return repo


def _writable(repo: Repo | None) -> Repo | None:
    if repo and repo.read_only:
        raise Forbidden("Repository is read-only")
    return repo
