"""From a name in a request to the repo that the request is authorised for."""

from collections.abc import Hashable
from typing import NamedTuple

from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.core.repos import lifecycle
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.storage.catalog import repos
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.tokens import Scope


class Address(NamedTuple):
    """A caller, and the repo that it named."""

    grant: Grant
    namespace: str
    name: str

    @property
    def key(self) -> Hashable:
        return self.grant.token_id, self.namespace, self.name

    def find(self, tx: Transaction, scope: Scope) -> Repo | None:
        repo = repos.by_name(tx, self.namespace, self.name)
        self.grant.require(scope, self.namespace, self.name, repo)
        return repo

    def get(self, tx: Transaction, scope: Scope = "read") -> Repo:
        return _existing(self.find(tx, scope))

    def confirmed(self, tx: Transaction) -> "Address":
        return self._replace(grant=credentials.confirmed(tx, self.grant))

    def confirm(self, tx: Transaction, repo: Repo, scope: Scope) -> Repo:
        """The repo that was authorised earlier, if the token still stands and covers its present name."""
        grant, repo = credentials.confirmed(tx, self.grant), latest(tx, repo)
        if not grant.covers(repo.namespace, repo.name, repo.id):
            raise Forbidden(f"Insufficient permissions: the token no longer covers {self.name}")
        grant.require_scope(scope)
        return repo

    def destination(self, tx: Transaction) -> "Destination":
        return Destination(self, _writable(self.find(tx, "append")))


class Destination(NamedTuple):
    """Where a write will land, decided before its body is read."""

    address: Address
    repo: Repo | None
    """None when it is for the write to create, or to find."""

    @property
    def key(self) -> Hashable:
        return self.repo.id if self.repo else (self.address.namespace.lower(), self.address.name.lower())

    def current(self, tx: Transaction) -> Repo | None:
        """The repo as it is in this transaction. Another write may have created it meanwhile."""
        if self.repo:
            return _writable(self.address.confirm(tx, self.repo, "append"))
        return self.address.confirmed(tx).destination(tx).repo

    def claim(self, tx: Transaction, backend: Backend) -> Repo:
        if not (repo := self.current(tx)):
            repo = lifecycle.add(tx, backend, self.address.namespace, self.address.name)
            recording.record_state(tx, self.address.grant, repo, "created")
        if not self.repo:
            backend.destinations.learn(tx, self.address.key, self._replace(repo=repo))
        return repo


async def authorise_write(backend: Backend, address: Address, *, at_once: bool = False) -> Destination:
    """Only the id and generation of its repo are sure to be current: `Destination.claim` reads the rest.

    A write that needs nothing of the repo, and will be sent `at_once`, can leave even finding it to that.
    """
    await backend.catalog.writer.give_way()
    if at_once and address.grant.pattern.endswith("*"):
        address.grant.require("append", address.namespace, address.name, None)
        return backend.destinations.known(address.key) or Destination(address, None)
    return await backend.destinations.get(
        address.key, address.destination, keep=lambda found: bool(found.repo)
    )


def latest(tx: Transaction, repo: Repo) -> Repo:
    """By id: the name may have changed hands since the request was authorised."""
    return _existing(repos.by_id(tx, repo.id))


def _existing(repo: Repo | None) -> Repo:
    if not repo:
        raise NotFound("Repository not found")
    return repo


def _writable(repo: Repo | None) -> Repo | None:
    if repo and repo.read_only:
        raise Forbidden("Repository is read-only")
    return repo
