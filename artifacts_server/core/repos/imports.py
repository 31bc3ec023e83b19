"""Importing a repo from an HTTPS remote."""

import asyncio
import re
from pathlib import Path

from artifacts_server.common.fairness import Slots
from artifacts_server.core.auth.access import Address
from artifacts_server.core.auth.credentials import SigningKeys
from artifacts_server.core.repos import lifecycle
from artifacts_server.core.repos.copies import Copies
from artifacts_server.core.write.change import Creation, expiry, new_repo
from artifacts_server.core.write.commit_point import CommitPoint
from artifacts_server.errors import InvalidInput, NotAGitRemote, NotFound, Refusal, Unavailable
from artifacts_server.git import remote as remotes
from artifacts_server.git import repo_copy
from artifacts_server.git.program import Git, GitFailed
from artifacts_server.git.quarantine import explain
from artifacts_server.git.refs import BRANCHES, name_from_text, name_problem
from artifacts_server.git.remote import Remote
from artifacts_server.git.repo_copy import Copy
from artifacts_server.outbound import addresses
from artifacts_server.outbound.tunnel import Tunnel
from artifacts_server.settings import Settings
from artifacts_server.storage.catalog import namespaces
from artifacts_server.storage.catalog.namespaces import Namespace
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.opening import Storage
from artifacts_server.wire.repos import ImportRepo


class Imports:
    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        commit_point: CommitPoint,
        copies: Copies,
        keys: SigningKeys,
    ) -> None:
        self._commit_point = commit_point
        self._storage, self._settings, self._copies, self._keys = storage, settings, copies, keys
        self._slots = Slots(running=4, waiting=64, what="imports")

    async def import_repo(self, target: Address, request: ImportRepo) -> tuple[Repo, str]:
        def begin(tx: Transaction) -> Namespace | None:
            lifecycle.require_free(tx, target)
            return namespaces.get(tx, target.namespace)

        namespace = await self._storage.catalog.read(begin)
        remote = _remote(request)
        if request.branch is not None and name_problem(BRANCHES + name_from_text(request.branch)):
            raise InvalidInput("Invalid branch name", pointer="/branch")
        await self._commit_point.admit(
            target.grant, target.namespace, writes=1, size=1, new_repos=1, only_ask=True
        )
        async with self._slots.slot(), self._storage.folder.workspace() as workspace:
            copy = await _download(
                self._storage.git, self._settings, remote, request, workspace / "clone.git"
            )
            source = f"git:{remote.url.removesuffix('.git')}.git"
            repo = new_repo(
                target,
                description=request.description,
                read_only=request.read_only,
                source=source,
                expires_at=expiry(request.ttl),
            )
            token, plaintext = lifecycle.first_token(target.grant, await self._keys.current(), repo)
            creation = Creation(repo, "imported", {"sourceUrl": remote.url}, token)
            return await self._copies.add(target, creation, copy, workspace, namespace), plaintext


def _remote(request: ImportRepo) -> Remote:
    url = addresses.parse_url(request.url, ["https"])
    if url.query or url.fragment:
        raise InvalidInput("Invalid url: a git remote has no query or fragment", pointer="/url")
    username, password = request.username or url.username, request.password or url.password
    if re.search(r"[\0\r\n]", username + password):
        raise InvalidInput("Invalid url: its credentials hold a control character", pointer="/url")
    origin = f"https://{url.netloc.decode()}"
    return Remote(origin + url.raw_path.decode().rstrip("/?"), origin, username, password)


async def _download(git: Git, settings: Settings, remote: Remote, request: ImportRepo, folder: Path) -> Copy:
    try:
        async with asyncio.timeout(settings.import_seconds), Tunnel(settings) as tunnel:
            await remotes.clone(git, settings, remote, tunnel.url, folder, request.branch, request.depth)
            copy = await repo_copy.of_folder(git, folder, folder.parent)
    except TimeoutError:
        raise Unavailable(
            f"the import took more than the limit of {settings.import_seconds:g} s (ARTIFACTS_IMPORT_SECONDS)"
        ) from None
    except GitFailed as failure:
        raise explain(failure, settings) or NotAGitRemote(
            f"the remote's repo is damaged: {failure}"
        ) from None
    except Refusal as refusal:
        raise tunnel.refusal or refusal from None
    if request.branch and not copy.head:  # Git also takes a tag for a branch.
        raise NotFound("Branch not found in the remote", pointer="/branch")
    if request.depth and copy.head not in [ref.name for ref in copy.refs]:
        raise NotFound(
            "The remote has no default branch: name one, or leave out the depth", pointer="/branch"
        )
    return copy
