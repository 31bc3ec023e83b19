"""Committing files with no git client."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Conflict, InvalidInput, NotFound, at_fault
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import refs
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Outdated, RefsRefused
from artifacts_server.server.kernel.git.graph import LoggedCommit
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, ZERO_ID, Commit, Person, build_commit
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles
from artifacts_server.server.kernel.git.quarantine import Quarantine
from artifacts_server.server.kernel.git.refs import BRANCHES, DEFAULT_HEAD, RefUpdate, name_to_text
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.server.kernel.write import file_edits, named_refs
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.server.kernel.write.ref_changes import bare_repo
from artifacts_server.wire import content as wire
from artifacts_server.wire import name_rules
from artifacts_server.wire.commits import Author, CreateCommit


class Planned(NamedTuple):
    """One commit that a request asks for."""

    destination: Destination
    request: CreateCommit
    edits: Sequence[Edit]
    pointer: str = ""
    """Where it is in the request's body."""


class _Draft(NamedTuple):
    repo: Repo | None
    update: RefUpdate
    commit: Commit
    objects: list[PackedObject]


class Commits:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings = storage, settings
        self._commit_point = commit_point

    async def commit_files(self, plans: Sequence[Planned]) -> list[wire.Commit]:
        """Makes all the commits or none. They are built again if another writer got in first."""
        keys = {plan.destination.key for plan in plans}
        if len(keys) < len(plans):
            raise InvalidInput("Invalid commits: a repo may be named only once", pointer="/commits")

        def draft_all(tx: Transaction) -> list[_Draft]:
            drafts = []
            for plan in plans:
                with at_fault(plan.pointer, plan.destination.address.name):
                    drafts.append(_draft(tx, self._storage.packs, plan.destination, plan.request, plan.edits))
            return drafts

        needs_git = [
            any(
                name_rules.may_be_special(name)
                for edit in plan.edits
                if not edit.change.delete
                for name in edit.path
            )
            for plan in plans
        ]
        async with AsyncExitStack() as held:
            if any(needs_git):
                await held.enter_async_context(self._storage.git.reserved(plans[0].destination.key))
            for key in sorted(keys, key=str):  # One order keeps two requests from waiting for each other.
                await held.enter_async_context(self._storage.catalog.locks.hold(key))
            while True:
                drafts = await self._storage.catalog.read(draft_all)
                for plan, draft, is_special in zip(plans, drafts, needs_git, strict=True):
                    if is_special:
                        with at_fault(plan.pointer, plan.destination.address.name):
                            await self._ask_git(draft)
                try:
                    await self._submit(plans, drafts)
                    return [content.to_wire(draft.update.new, draft.commit) for draft in drafts]
                except Outdated:
                    pass
                except RefsRefused as refused:
                    if not refused.is_stale:
                        raise (refused.denial or refused) from None

    async def _ask_git(self, draft: _Draft) -> None:
        """Has git check a draft as it would a push, for its rules on `.gitmodules` and similar files."""
        storage = self._storage
        async with storage.folder.workspace() as workspace, bare_repo(storage, draft.repo) as path:
            files = PackFiles(workspace / "draft.pack")
            await in_thread(files.write, draft.objects)
            try:
                await Quarantine(storage.git, path, workspace, self._settings).admit(
                    files.pack, len(draft.objects)
                )
            except InvalidInput as refusal:
                raise InvalidInput(f"git would refuse this commit: {refusal}", pointer="/changes") from None

    async def _submit(self, plans: Sequence[Planned], drafts: Sequence[_Draft]) -> None:
        async with AsyncExitStack() as stored:
            changes = []
            for plan, (repo, update, commit, objects) in zip(plans, drafts, strict=True):
                logged = LoggedCommit(update.new, commit.committer.seconds, commit.message)
                entries = await in_thread(self._commit_point.readers.entries_of, [logged])
                new_packs = await stored.enter_async_context(self._commit_point.stored(objects))
                change = Change(plan.destination, [update], [update.name], new_packs, entries)
                changes.append(change._replace(generation=repo.generation if repo else None))
            await self._commit_point.submit(*changes)


def _draft(
    tx: Transaction, packs: PackStore, destination: Destination, request: CreateCommit, edits: Sequence[Edit]
) -> _Draft:
    repo = destination.current(tx)
    branch = named_refs.full_name(request.branch, "/branch") if request.branch else None
    branch = branch or (repo.head if repo else DEFAULT_HEAD)
    if not branch.startswith(BRANCHES):
        raise InvalidInput("Invalid branch: only a branch can be committed to", pointer="/branch")
    head = refs.target(tx, repo.id, branch) if repo else ZERO_ID
    require_head(branch, head, request.expected_head)
    parent = head if head != ZERO_ID else _start_of_branch(tx, packs, repo, request.base)
    with ObjectReader(tx, packs, repo.id if repo else "") as reader:
        tree, objects = file_edits.apply(
            reader, reader.commit(parent).tree if parent else EMPTY_TREE.id, edits
        )
    commit = new_commit(
        destination.address.grant, request.author, tree, [parent] if parent else [], request.message
    )
    packed = PackedObject.from_object(build_commit(commit))
    return _Draft(repo, RefUpdate(branch, head, packed.id), commit, [packed, *objects])


def require_head(branch: bytes, head: str, expected: str | None) -> None:
    if expected not in (None, head):
        state = "does not exist" if head == ZERO_ID else f"is at {head}"
        raise Conflict(f"the head has moved: {name_to_text(branch)} {state}", pointer="/expected_head")


def new_commit(
    grant: Grant, author: Author | None, tree: str, parents: Sequence[str], message: str
) -> Commit:
    """Builds a commit whose committer names the token."""
    seconds = now_ms() // 1000
    committer = Person(b"artifacts", f"{grant.token_id}@artifacts-server.local".encode(), seconds)
    named = author and Person(author.name.strip().encode(), author.email.strip().encode(), seconds)
    return Commit(tree, parents, named or committer, committer, message.encode().removesuffix(b"\n") + b"\n")


def _start_of_branch(tx: Transaction, packs: PackStore, repo: Repo | None, base: str | None) -> str | None:
    if repo:
        with Contents(tx, packs, repo) as contents:
            return contents.commit_id(base, "/base") if base else contents.find_commit("HEAD")
    if base:
        raise NotFound(f"Ref not found: {base}", pointer="/base")
    return None
