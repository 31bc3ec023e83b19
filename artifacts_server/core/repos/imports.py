"""Importing a repo from an HTTPS remote."""

import asyncio
import re
from pathlib import Path

from artifacts_server.core.auth.access import Address
from artifacts_server.core.backend import Backend
from artifacts_server.core.repos import copies, lifecycle
from artifacts_server.core.write.ref_changes import Tracker
from artifacts_server.errors import InvalidInput, NotAGitRemote, NotFound, Refusal, Unavailable
from artifacts_server.git import remote as remotes
from artifacts_server.git import repo_copy
from artifacts_server.git.program import GitFailed
from artifacts_server.git.quarantine import explain
from artifacts_server.git.refs import BRANCHES, name_from_text, name_problem
from artifacts_server.git.remote import Remote
from artifacts_server.git.repo_copy import Copy
from artifacts_server.outbound import addresses
from artifacts_server.outbound.tunnel import Tunnel
from artifacts_server.storage.catalog import namespaces
from artifacts_server.storage.catalog.namespaces import Namespace
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.repos import ImportRepo


async def import_repo(
    backend: Backend, target: Address, request: ImportRepo, tracker: Tracker
) -> tuple[Repo, str]:
    def begin(tx: Transaction) -> Namespace | None:
        lifecycle.require_free(tx, *target)
        return namespaces.get(tx, target.namespace)

    namespace = await backend.catalog.read(begin)
    remote = _remote(request)
    if request.branch is not None and name_problem(BRANCHES + name_from_text(request.branch)):
        raise InvalidInput("Invalid branch name", pointer="/branch")

    def finish(tx: Transaction, repo: Repo) -> tuple[Repo, str]:
        return repo, lifecycle.first_token(tx, target.grant, repo)

    origin = copies.Origin(remote.url, request.description, request.read_only, namespace)
    async with backend.imports.slot(), backend.folder.workspace() as workspace:
        copy = await _download(backend, remote, request, workspace / "clone.git")
        return await copies.add(backend, target, origin, copy, workspace, tracker(), finish)


def _remote(request: ImportRepo) -> Remote:
    url = addresses.parse_url(request.url, ["https"])
    if url.query or url.fragment:
        raise InvalidInput("Invalid url: a git remote has no query or fragment", pointer="/url")
    username, password = request.username or url.username, request.password or url.password
    if re.search(r"[\0\r\n]", username + password):
        raise InvalidInput("Invalid url: its credentials hold a control character", pointer="/url")
    origin = f"https://{url.netloc.decode()}"
    return Remote(origin + url.raw_path.decode().rstrip("/?"), origin, username, password)


async def _download(backend: Backend, remote: Remote, request: ImportRepo, folder: Path) -> Copy:
    settings = backend.settings
    try:
        async with asyncio.timeout(settings.import_seconds), Tunnel(settings) as tunnel:
            await remotes.clone(
                backend.git, settings, remote, tunnel.url, folder, request.branch, request.depth
            )
            copy = await repo_copy.of_folder(backend.git, folder, folder.parent)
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
