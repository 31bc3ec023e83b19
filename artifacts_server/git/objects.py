"""Git objects. An id is 40 lower-case hex digits in a `str`; names and paths stay `bytes`."""

import hashlib
import re
import stat
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from dulwich.objects import ObjectID, parse_tree, serialize_tree, sorted_tree_items

ZERO_ID = "0" * 40
FILE_MODE = 0o100644
EXECUTABLE_MODE = 0o100755
SYMLINK_MODE = 0o120000
FOLDER_MODE = 0o040000

_PERSON = re.compile(rb"([^<]*)(?:<([^>]*)>)?\D*(\d{0,18})")


class Kind(IntEnum):
    """Numbered as in a pack."""

    COMMIT = 1
    TREE = 2
    BLOB = 3
    TAG = 4


_KIND_NAMES = {kind: kind.name.lower().encode() for kind in Kind}


class GitObject(NamedTuple):
    kind: Kind
    body: bytes

    @property
    def id(self) -> str:
        digest = hashlib.sha1(b"%s %d\0" % (_KIND_NAMES[self.kind], len(self.body)))
        digest.update(self.body)
        return digest.hexdigest()


EMPTY_TREE = GitObject(Kind.TREE, b"")


class ObjectInfo(NamedTuple):
    kind: Kind
    size: int


class TreeEntry(NamedTuple):
    mode: int
    id: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_blob(self) -> bool:
        """A file or a symbolic link. What is neither this nor a folder is a submodule."""
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)


class Person(NamedTuple):
    name: bytes
    email: bytes
    seconds: int


class Commit(NamedTuple):
    tree: str
    parents: Sequence[str]
    author: Person
    committer: Person
    message: bytes


def read_tree(body: bytes) -> dict[bytes, TreeEntry]:
    return {name: TreeEntry(mode, oid.decode()) for name, mode, oid in parse_tree(body, 20)}


def build_tree(entries: Mapping[bytes, TreeEntry]) -> GitObject:
    items = {name: (entry.mode, ObjectID(entry.id.encode())) for name, entry in entries.items()}
    return GitObject(Kind.TREE, b"".join(serialize_tree(sorted_tree_items(items, False))))


def read_commit(body: bytes) -> Commit:
    """Unlike dulwich's parser, this accepts the malformed names and dates of old histories."""
    header, _, message = body.partition(b"\n\n")
    lines = header.split(b"\n")
    parents = []
    for line in lines[1:]:
        if not line.startswith(b"parent "):
            break
        parents.append(line[7:47].decode().lower())
    tree = lines[0][5:45].decode().lower()
    return Commit(tree, parents, _person(lines, b"author "), _person(lines, b"committer "), message)


def _person(lines: list[bytes], field: bytes) -> Person:
    value = next((line[len(field) :] for line in lines if line.startswith(field)), b"")
    match = _PERSON.match(value)
    assert match, "every part of the pattern is optional"
    return Person(match[1].strip(), match[2] or b"", int(match[3] or 0))


def build_commit(commit: Commit) -> GitObject:
    lines = [
        b"tree " + commit.tree.encode(),
        *(b"parent " + parent.encode() for parent in commit.parents),
        b"author %s <%s> %d +0000" % commit.author,
        b"committer %s <%s> %d +0000" % commit.committer,
        b"",
        commit.message,
    ]
    return GitObject(Kind.COMMIT, b"\n".join(lines))
