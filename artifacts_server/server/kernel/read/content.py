"""Reading a repo's commits and files as of one catalog transaction."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, starmap
from typing import NamedTuple, Self, TypeVar

from artifacts_server.errors import InvalidInput, NotFound, TooLarge
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.catalog import lfs, refs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import FOLDER_MODE, Commit, Kind, Person, TreeEntry
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.refs import BRANCHES, TAGS, name_from_text
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire import content as wire
from artifacts_server.wire.lfs import read_pointer

T = TypeVar("T")

# Larger files are streamed by git, so that they are never whole in this process.
SMALL_BLOB_BYTES = 1 << 20
# Further back than this, git is the faster walker.
NEAR_COMMITS = 1000
MAX_LOG_BYTES = 32 << 20
MAX_STEPS_BACK = 10_000

_STEP = re.compile(r"\^\{(?:commit)?\}|([~^])([0-9]{0,9})")
_REVISION = re.compile(rf"([^~^]+)((?:{_STEP.pattern})*)")
_ABBREVIATION = re.compile(r"[0-9a-f]{7,39}")
_HASH = re.compile(r"[0-9a-f]{40}")


class Blob(NamedTuple):
    repo: Repo
    id: str
    size: int
    body: bytes | None
    """The content, or None for a large blob."""
    lfs_file: str | None = None
    """The file of an LFS object, whose `id` is then its oid."""


def is_hash(text: str) -> bool:
    return bool(_HASH.fullmatch(text))


def check_hash(text: str) -> str:
    if not is_hash(text):
        raise InvalidInput("Invalid SHA-1 hash", pointer="/hash")
    return text


class Contents:
    """One repo's objects and refs, as of one transaction."""

    def __init__(self, tx: Transaction, packs: PackStore, repo: Repo) -> None:
        self.tx = tx
        self.repo = repo
        self.objects = ObjectReader(tx, packs, repo.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.objects.close()

    @cached_property
    def _shallow_roots(self) -> set[str]:
        return set(shallow.roots(self.tx, self.repo.id))

    def kind(self, oid: str) -> Kind | None:
        info = self.objects.describe(oid)
        return info.kind if info else None

    def peeled(self, oid: str) -> str:
        while self.kind(oid) == Kind.TAG:
            oid = self.objects.read(oid).body[len(b"object ") :][:40].decode().lower()
        return oid

    def find_commit(self, revision: str) -> str | None:
        """Finds a commit by ref or by whole or abbreviated id, with any of git's `~N` and `^N` after it."""
        parsed = _REVISION.fullmatch(revision)
        if not parsed or not (named := self._named(parsed[1])):
            return None
        found = self.peeled(named)
        if self.kind(found) != Kind.COMMIT:
            return None
        steps = [(sign, int(number or 1)) for sign, number in _STEP.findall(parsed[2]) if sign]
        if sum(number if sign == "~" else 1 for sign, number in steps) > MAX_STEPS_BACK:
            raise InvalidInput(f"a revision may go back at most {MAX_STEPS_BACK:,} commits: give an id")
        for sign, number in steps:
            for position in [0] * number if sign == "~" else [number - 1] * bool(number):
                parents = [] if found in self._shallow_roots else self.objects.commit(found).parents
                if position >= len(parents):
                    return None
                found = parents[position]
        return found

    def _named(self, name: str) -> str | None:
        if is_hash(digits := name.lower()):
            return digits
        target = self.ref_target(name)
        if target or not _ABBREVIATION.fullmatch(digits):
            return target
        candidates = self.objects.ids_starting(digits)
        return candidates.pop() if len(candidates) == 1 else None

    def ref_target(self, text: str) -> str | None:
        """Resolves HEAD, a full ref name, a branch or a tag, in that order. An annotated tag is peeled."""
        name = name_from_text(text)
        spellings = [name, BRANCHES + name, TAGS + name, b"refs/" + name]
        for candidate in [self.repo.head] if name in (b"HEAD", b"@") else spellings:
            if ref := refs.get(self.tx, self.repo.id, candidate):
                return ref.peeled or ref.target
        return None

    def commit_id(self, revision: str, pointer: str = "/ref") -> str:
        if not (found := self.find_commit(revision)):
            cause = "the default branch has no commits yet" if revision == "HEAD" else revision
            raise NotFound(f"Ref not found: {cause}", pointer=pointer)
        return found

    def first_parents(self, start: str, stop: str | None = None) -> Iterator[tuple[str, Commit]]:
        oid: str | None = start
        while oid and oid != stop:
            commit = self.objects.commit(oid)
            yield oid, commit
            oid = commit.parents[0] if commit.parents and oid not in self._shallow_roots else None

    def entry(self, commit: str, path: TreePath) -> TreeEntry | None:
        entry = TreeEntry(FOLDER_MODE, self.objects.commit(commit).tree)
        for name in path:
            if not entry.is_folder or not (child := self.objects.tree(entry.id).get(name)):
                return None
            entry = child
        return entry

    def commit(self, oid: str) -> wire.Commit:
        if self.kind(oid) != Kind.COMMIT:
            raise NotFound("Commit not found")
        return to_wire(oid, self.objects.commit(oid))

    def blob(self, oid: str, *, follow_lfs: bool = False) -> Blob:
        info = self.objects.describe(oid)
        if not info or info.kind != Kind.BLOB:
            raise NotFound("Blob not found")
        body = self.objects.read(oid).body if info.size <= SMALL_BLOB_BYTES else None
        if follow_lfs and body and (pointer := read_pointer(body)):
            return self.lfs_object(pointer.oid)
        return Blob(self.repo, oid, info.size, body)

    def lfs_object(self, oid: str) -> Blob:
        if not (stored := lfs.held(self.tx, self.repo.id, [oid]).get(oid)):
            raise NotFound(f"LFS object not found: the repo does not have {oid}")
        return Blob(self.repo, oid, stored.size, None, stored.file)

    def lfs_sizes(self, oids: Iterable[str]) -> dict[str, int]:
        """Finds the sizes of those of these LFS objects that the repo has."""
        return {oid: each.size for oid, each in lfs.held(self.tx, self.repo.id, oids).items()}

    def blobs(self, oids: Sequence[str]) -> list[wire.BlobBytes]:
        found, room = [], wire.MAX_BLOBS_BYTES
        for oid in oids:
            info = self.objects.describe(oid)
            if not info or info.kind != Kind.BLOB:
                raise NotFound(f"Blob not found: {oid}", pointer="/hashes")
            if (room := room - info.size) < 0:
                raise TooLarge.over("the sum of those files", wire.MAX_BLOBS_BYTES)
            found.append(wire.BlobBytes(hash=oid, base64=b64encode(self.objects.read(oid).body).decode()))
        return found

    def file(self, revision: str, path: TreePath, *, follow_lfs: bool = False) -> Blob:
        commit = self.find_commit(revision)
        entry = self.entry(commit, path) if commit else None
        if not entry or not entry.is_blob:
            raise NotFound("File not found")
        return self.blob(entry.id, follow_lfs=follow_lfs)


async def read(storage: Storage, locate: Callable[[Transaction], Repo], work: Callable[[Contents], T]) -> T:
    """Runs `work` on the contents of the repo that `locate` finds, in one read of the catalog."""

    def within(tx: Transaction) -> T:
        with Contents(tx, storage.packs, locate(tx)) as contents:
            return work(contents)

    return await storage.catalog.read(within)


async def log(storage: Storage, address: access.Address, query: wire.ReadLog) -> list[wire.Commit]:
    """Lists commits along first parents. An unknown ref has an empty log, as in Artifacts."""
    repo, start = await read(storage, address.get, lambda found: (found.repo, found.find_commit(query.ref)))
    offset = query.offset
    if start and offset > NEAR_COMMITS:
        async with storage.bare.open(repo) as folder:
            start, offset = await Graph(storage.git, folder.path).skip_first_parents(start, offset), 0
    if not start:
        return []

    def walk(contents: Contents) -> list[wire.Commit]:
        end = offset + min(query.limit, wire.MAX_LOG_COMMITS)
        return within_log_limit(starmap(to_wire, islice(contents.first_parents(start), offset, end)))

    return await read(storage, lambda tx: access.latest(tx, repo), walk)


def within_log_limit(commits: Iterable[wire.Commit]) -> list[wire.Commit]:
    """Collects commits, and refuses as soon as their messages are too long together."""
    collected, size = [], 0
    for commit in commits:
        if (size := size + len(commit.message)) > MAX_LOG_BYTES:
            raise TooLarge.over("the text of so many commits", MAX_LOG_BYTES)
        collected.append(commit)
    return collected


def to_wire(oid: str, commit: Commit) -> wire.Commit:
    return wire.Commit(
        hash=oid,
        tree_hash=commit.tree,
        message=commit.message.removesuffix(b"\n").decode("utf-8", "replace"),
        author=_person(commit.author),
        committer=_person(commit.committer),
        parents=list(commit.parents),
        authored_at=commit.author.seconds,
        committed_at=commit.committer.seconds,
    )


def _person(person: Person) -> wire.Person:
    return wire.Person(
        name=person.name.decode("utf-8", "replace"), email=person.email.decode("utf-8", "replace")
    )
