"""Git objects. An id is 40 lower-case hex digits in a `str`; names and paths stay `bytes`."""

import codecs
import hashlib
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from dulwich.objects import ObjectID, parse_tree, serialize_tree, sorted_tree_items

ZERO_ID = "0" * 40
FILE_MODE = 0o100644
EXECUTABLE_MODE = 0o100755
SYMLINK_MODE = 0o120000
FOLDER_MODE = 0o040000

_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]*)\0(.{20})", re.DOTALL)
_PERSON = re.compile(rb"([^<]*+)<([^>]*+)>")
_DATE = re.compile(rb"[ \t\r]*+([0-9]++)[ \t\r]*+[+-][0-9]")
_ENCODING = re.compile(rb"\nencoding ([\w.:-]{1,40})(?:\n|\Z)")
# Python has these codecs and git does not.
_NOT_CHARACTER_SETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape", "undefined", "charmap"}


class Kind(IntEnum):
    """An object's type, numbered as in a pack."""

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
        kind, body = self
        digest = hashlib.sha1(b"%s %d\0" % (_KIND_NAMES[kind], len(body)))
        digest.update(body)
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
        """Says whether it is a file or a symbolic link. What is neither, nor a folder, is a submodule."""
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


def tree_entries(body: bytes, offset: int) -> Iterator[tuple[int, bytes, TreeEntry]]:
    """Yields a tree's entries from `offset` on, each with its own offset and its name.

    It raises ValueError if no entry begins there.
    """
    while offset < len(body):
        if not (found := _TREE_ENTRY.match(body, offset)):
            raise ValueError(f"no tree entry begins at {offset}")
        yield offset, found[2], TreeEntry(int(found[1], 8), found[3].hex())
        offset = found.end()


def build_tree(entries: Mapping[bytes, TreeEntry]) -> GitObject:
    items = {name: (entry.mode, ObjectID(entry.id.encode())) for name, entry in entries.items()}
    return GitObject(Kind.TREE, b"".join(serialize_tree(sorted_tree_items(items, False))))


def read_commit(body: bytes) -> Commit:
    """Parses a commit as `git log` does, even with the malformed names and dates that dulwich refuses."""
    lines = body.partition(b"\n\n")[0].split(b"\n")
    parents = []
    for line in lines[1:]:
        if not line.startswith(b"parent "):
            break
        parents.append(line[7:47].decode().lower())
    tree = lines[0][5:45].decode().lower()
    header, _, message = _in_utf8(body.partition(b"\0")[0]).partition(b"\n\n")
    return Commit(tree, parents, _person(header, b"\nauthor "), _person(header, b"\ncommitter "), message)


def _in_utf8(body: bytes) -> bytes:
    """Converts a commit to UTF-8. One that is not in the encoding that it names stays as it is."""
    if named := _ENCODING.search(body.partition(b"\n\n")[0]):
        with suppress(LookupError, ValueError):
            if (encoding := codecs.lookup(named[1].decode()).name) not in _NOT_CHARACTER_SETS:
                return body.decode(encoding).encode()
    return body


def _person(header: bytes, field: bytes) -> Person:
    """Parses the author's or the committer's line. Of several such lines, the last counts."""
    _, found, rest = header.rpartition(field)
    line = rest.partition(b"\n")[0]
    if not found or not (person := _PERSON.match(line)):
        return Person(b"", b"", 0)
    date = _DATE.match(line, line.rindex(b">") + 1)
    return Person(person[1].rstrip(b" \t\r"), person[2], read_seconds(date[1]) if date else 0)


def read_seconds(digits: bytes) -> int:
    """Parses a date as git does: one that is missing, negative or past 64 bits is the start of 1970."""
    digits = digits.lstrip(b"0")
    return int(digits) if digits.isdigit() and len(digits) < 20 and int(digits) < 1 << 63 else 0


def without_history(body: bytes, message: bytes) -> GitObject:
    """Makes a commit with the same tree, people and dates, and no parent."""
    header = _in_utf8(body.partition(b"\0")[0]).partition(b"\n\n")[0]
    people = [
        field + header.rpartition(field)[2].partition(b"\n")[0] for field in (b"\nauthor ", b"\ncommitter ")
    ]
    return GitObject(
        Kind.COMMIT, b"".join([b"tree ", read_commit(body).tree.encode(), *people, b"\n\n", message])
    )


def build_commit(commit: Commit) -> GitObject:
    links = "\nparent ".join([commit.tree, *commit.parents]).encode()
    layout = b"tree %s\nauthor %s <%s> %d +0000\ncommitter %s <%s> %d +0000\n\n%s"
    return GitObject(Kind.COMMIT, layout % (links, *commit.author, *commit.committer, commit.message))
