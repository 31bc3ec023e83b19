"""Importing a repo from an HTTPS remote. It appears whole, in one transaction, or not at all."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from artifacts_server.errors import InvalidInput, NotAGitRemote, NotFound, Refusal, Unavailable
from artifacts_server.git import remote as remotes
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID, Kind
from artifacts_server.git.packs import PackFiles, SmallPack
from artifacts_server.git.program import GitFailed
from artifacts_server.git.quarantine import Quarantine, check_object_count, explain
from artifacts_server.git.refs import BRANCHES, RefUpdate, name_from_text, name_problem, name_to_text
from artifacts_server.git.remote import Copy, Remote
from artifacts_server.outbound import addresses
from artifacts_server.outbound.tunnel import Tunnel
from artifacts_server.repos import commit_point, events, lifecycle, ref_changes
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.ref_changes import Tracker
from artifacts_server.storage import bare_folder
from artifacts_server.storage.catalog import shallow
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.tasks import in_thread
from artifacts_server.wire.repos import ImportRepo


async def import_repo(
    backend: Backend, target: Address, request: ImportRepo, tracker: Tracker
) -> tuple[Repo, str]:
    await backend.catalog.read(lambda tx: lifecycle.require_free(tx, *target))
    remote, history = _remote(request), tracker()
    if request.branch is not None and name_problem(BRANCHES + name_from_text(request.branch)):
        raise InvalidInput("Invalid branch name", pointer="/branch")

    def save(tx: Transaction) -> tuple[Repo, str]:
        lifecycle.require_free(tx, *target)
        repo = lifecycle.add(
            *(tx, backend, target.namespace, target.name),
            description=request.description,
            head=copy.head or lifecycle.DEFAULT_HEAD,
            read_only=request.read_only,
            source=f"git:{remote.url.removesuffix('.git')}.git",
        )
        for name, reason in commit_point.swap_refs(tx, repo, updates).items():
            raise InvalidInput(f"the remote's ref {name_to_text(name)} {reason}")
        shallow.replace(tx, repo.id, copy.shallow)
        if updates:
            head = commit_point.head_after(tx, repo, updates)
            repo = commit_point.take_in(tx, backend, repo._replace(head=head), new_packs)
        branch = name_to_text(repo.head.removeprefix(BRANCHES))
        events.record_state(tx, target.grant, repo, "imported", sourceUrl=remote.url, branch=branch)
        history.save(tx, target.grant, repo, [])
        return repo, lifecycle.first_token(tx, target.grant, repo)

    async with backend.imports.slot(), backend.folder.workspace() as workspace:
        copy = await _download(backend, remote, request, workspace / "clone.git")
        # Checked in a repo that has nothing else, so the pack must be complete in itself.
        checker = workspace / "checker.git"
        await in_thread(bare_folder.create_empty, checker)
        await in_thread(bare_folder.set_shallow_roots, checker, copy.shallow)
        pack = await _admit(backend, checker, workspace, copy.pack) if copy.refs else None
        graph = Graph(backend.git, checker, workspace)
        updates = await _updates(graph, copy)
        await ref_changes.gather_gains(history, graph, [update.new for update in updates], [])
        async with commit_point.durable(backend, pack) as new_packs:
            return await backend.catalog.write(save)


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
            copy = await remotes.pack_up(backend.git, folder)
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


async def _admit(backend: Backend, repo: Path, workspace: Path, pack: PackFiles) -> SmallPack | PackFiles:
    count = check_object_count(await in_thread(pack.count_objects), backend.settings)
    return await Quarantine(backend.git, repo, workspace, backend.settings).admit(pack.pack, count)


async def _updates(graph: Graph, copy: Copy) -> Sequence[RefUpdate]:
    tips = await graph.tips(ref.target for ref in copy.refs)
    for ref in copy.refs:
        tip = tips.get(ref.target)
        unfit = not tip or (ref.name.startswith(BRANCHES) and tip.kind != Kind.COMMIT)
        if problem := name_problem(ref.name) or (unfit and "it does not point at a commit"):
            raise InvalidInput(f"the remote's ref {name_to_text(ref.name)} cannot be kept: {problem}")
    return [RefUpdate(ref.name, ZERO_ID, ref.target, tips[ref.target].peeled) for ref in copy.refs]
