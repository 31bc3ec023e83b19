"""New history from old: some commits left out, and a text replaced. What neither touches keeps its id."""

import re
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.git.objects import (
    GitObject,
    Kind,
    TreeEntry,
    build_tree,
    read_commit,
    read_tree,
)
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.refs import Ref

T = TypeVar("T")
Making = Generator[PackedObject, None, T]
"""A generator that yields the objects that it makes, and returns a result."""

_Leftovers = dict[bytes, tuple[TreeEntry, TreeEntry | None]]
"""The files that a dropped commit wrote, each with what it wrote and what was there before."""

_SIGNATURE = re.compile(rb"\n(?:gpgsig|gpgsig-sha256|mergetag) .*(?:\n .*)*")
_LINKS = re.compile(rb"\Atree .*(?:\nparent .*)*")
_NAMES = re.compile(rb"(?m)^(?:author|committer|tagger) .*>|^tag .*")


class Scrub(Protocol):
    """The replacing of a text in each kind of content."""

    def data(self, data: bytes) -> bytes: ...

    def file(self, data: bytes) -> bytes: ...

    def message(self, message: bytes) -> bytes: ...


class Rewriter:
    def __init__(
        self,
        read: Callable[[str], GitObject],
        shallow: Container[str],
        *,
        dropped: Container[str] = (),
        scrub: Scrub | None = None,
        tainted: Container[str] = (),
        own_files: Sequence[bytes] = (),
        owners: Container[str] = (),
    ) -> None:
        """Each of `owners` writes all of `own_files` itself.

        Other commits only inherit those files, so they lose what a dropped commit wrote there.
        """
        self._read, self._shallow, self._dropped = read, shallow, dropped
        self._scrub, self._tainted = scrub, tainted
        self._own_files, self._owners = own_files, owners
        self._contents: dict[str, str] = {}
        self._in_place_of: dict[str, list[str]] = {}
        self._leftovers: dict[str, _Leftovers] = {}
        self.renamed: dict[str, str] = {}
        """The new id of each kept commit whose id changes."""
        self.edited: set[str] = set()
        """Those of them whose files or message differ."""
        self.scrubbed_owners: set[str] = set()
        """The owners that held the text themselves, and did not just inherit a file with it."""
        self.refs: list[Ref] = []

    def run(self, parents_first: Iterable[str], refs: Iterable[Ref]) -> Iterator[PackedObject]:
        """Yields the objects of the new history, and fills `self.refs` with the new refs."""
        for oid in parents_first:
            yield from self._commit(oid)
        for ref in refs:
            if target := (yield from self._target(ref.target)):
                self.refs.append(Ref(ref.name, target))

    def _stand_ins(self, oid: str) -> list[str]:
        """Gives the new commits that take an old one's place."""
        return self._in_place_of.get(oid, []) if oid in self._dropped else [self.renamed.get(oid, oid)]

    def _commit(self, oid: str) -> Making[None]:
        body = self._read(oid).body
        commit = read_commit(body)
        old_parents = [] if oid in self._shallow else list(commit.parents)
        parents = [new for old in old_parents for new in self._stand_ins(old)]
        if oid in self._dropped:
            if parents:
                self._in_place_of[oid] = list(dict.fromkeys(parents))
            if self._own_files:
                self._leftovers[oid] = self._written(commit.tree, old_parents)
            return
        tree = yield from self._without_leftovers(oid, commit.tree, old_parents)
        if tree == commit.tree:
            tree = yield from self._content(tree)
            self._contents.pop(commit.tree, None)  # Nearly every commit has a root of its own.
        scrubbed = self._scrubbed(body)
        if (tree, scrubbed) != (commit.tree, body):
            self.edited.add(oid)
            if self._scrub and oid in self._owners and (scrubbed != body or self._wrote_text(commit.tree)):
                self.scrubbed_owners.add(oid)
        elif parents == old_parents:
            return
        links = "\n".join([f"tree {tree}", *(f"parent {parent}" for parent in dict.fromkeys(parents))])
        header, separator, message = scrubbed.partition(b"\n\n")
        header = _LINKS.sub(links.encode(), _SIGNATURE.sub(b"", header))
        self.renamed[oid] = yield from _made(GitObject(Kind.COMMIT, header + separator + message))

    def _wrote_text(self, tree: str) -> bool:
        entries = read_tree(self._read(tree).body)
        return any(entries[name].id in self._tainted for name in self._own_files if name in entries)

    def _scrubbed(self, body: bytes) -> bytes:
        """Replaces the text in the names and the message of a commit or a tag."""
        if not (scrub := self._scrub):
            return body
        header, separator, message = body.partition(b"\n\n")
        return _NAMES.sub(lambda line: scrub.data(line[0]), header) + separator + scrub.message(message)

    def _written(self, tree: str, parents: Sequence[str]) -> _Leftovers:
        now = read_tree(self._read(tree).body)
        before: dict[bytes, TreeEntry | None] = {}
        if parents:
            before |= read_tree(self._read(read_commit(self._read(parents[0]).body).tree).body)
            before |= {name: earlier for name, (_, earlier) in self._leftovers.get(parents[0], {}).items()}
        return {name: (now[name], before.get(name)) for name in self._own_files if name in now}

    def _without_leftovers(self, oid: str, tree: str, parents: Sequence[str]) -> Making[str]:
        inherited = [item for parent in parents for item in self._leftovers.get(parent, {}).items()]
        if not inherited or oid in self._owners:
            return tree
        entries = read_tree(self._read(tree).body)
        left = self._leftovers[oid] = {name: pair for name, pair in inherited if entries.get(name) == pair[0]}
        restored = {**entries, **{name: earlier for name, (_, earlier) in left.items()}}
        return (yield from _made(build_tree({name: entry for name, entry in restored.items() if entry})))

    def _content(self, oid: str) -> Making[str]:
        """Rewrites a tree or a blob, and returns its new id."""
        if not (scrub := self._scrub):
            return oid
        if oid not in self._contents:
            found = self._read(oid)
            if found.kind == Kind.BLOB:
                self._contents[oid] = yield from _made(GitObject(Kind.BLOB, scrub.file(found.body)))
            else:
                self._contents[oid] = yield from self._tree(oid, read_tree(found.body), scrub)
        return self._contents[oid]

    def _tree(self, oid: str, old: dict[bytes, TreeEntry], scrub: Scrub) -> Making[str]:
        new = {}
        for name, entry in old.items():
            needs_look = entry.is_folder or entry.id in self._tainted
            new_id = (yield from self._content(entry.id)) if needs_look else entry.id
            new[scrub.data(name) if oid in self._tainted else name] = TreeEntry(entry.mode, new_id)
        if len(new) < len(old):
            raise Conflict("without that text, two files in one folder would have the same name")
        return oid if new == old else (yield from _made(build_tree(new)))

    def _target(self, oid: str) -> Making[str | None]:
        """Rewrites a ref's target, and returns its new id, or None if all of its history was dropped."""
        found = self._read(oid)
        if found.kind == Kind.COMMIT:
            return next(iter(self._stand_ins(oid)), None)
        if found.kind != Kind.TAG:
            return (yield from self._content(oid))
        first_line, _, rest = self._scrubbed(found.body).partition(b"\n")
        target = yield from self._target(first_line.split()[1].decode().lower())
        return target and (yield from _made(GitObject(Kind.TAG, b"object %s\n%s" % (target.encode(), rest))))


def _made(new: GitObject) -> Making[str]:
    packed = PackedObject.from_object(new)
    yield packed
    return packed.id
