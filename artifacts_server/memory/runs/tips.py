"""All that a run needs to know of its repo: the branches that it may go to, and their root folders."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from artifacts_server.git.objects import ZERO_ID, GitObject, Kind, TreeEntry, build_tree
from artifacts_server.git.packs import PackedObject
from artifacts_server.git.refs import DEFAULT_HEAD
from artifacts_server.memory.runs.run_files import OWN_FILES
from artifacts_server.storage.catalog import refs, runs, shallow
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader

# How far back the run that wrote a file is looked for.
NEAR_COMMITS = 100


class Tip(NamedTuple):
    commit: str = ZERO_ID
    others: tuple[bytes, ...] = (b"",) * (len(OWN_FILES) + 1)
    """The root's other entries as git stores them: those before each of a run's files, and the rest."""
    blobs: tuple[str, ...] = ()
    """The ids of its run files, which need not be stored again."""
    foreign: Mapping[bytes, str] = {}
    """What stands under the name of a run's file, though no run wrote it."""

    @classmethod
    def of(cls, commit: str, root: Mapping[bytes, TreeEntry]) -> "Tip":
        parts: list[dict[bytes, TreeEntry]] = [{} for _ in range(len(OWN_FILES) + 1)]
        for name, entry in root.items():
            if name not in OWN_FILES:
                parts[bisect_left(OWN_FILES, name + b"/" if entry.is_folder else name)][name] = entry
        blobs = tuple(root[name].id for name in OWN_FILES if name in root and root[name].is_blob)
        return cls(commit, tuple(build_tree(part).body for part in parts), blobs)

    @property
    def size(self) -> int:
        return sum(map(len, self.others))

    def root_with(self, files: Mapping[bytes, PackedObject]) -> GitObject:
        pieces = [self.others[0]]
        for position, name in enumerate(OWN_FILES, 1):
            if blob := files.get(name):
                pieces.append(b"100644 %s\0%s" % (name, bytes.fromhex(blob.id)))
            pieces.append(self.others[position])
        return GitObject(Kind.TREE, b"".join(pieces))


class Tips(NamedTuple):
    """A branch that is not among them is taken to be new. The commit point checks that."""

    head: bytes = DEFAULT_HEAD
    runs_ref: bytes = DEFAULT_HEAD
    by_ref: Mapping[bytes, Tip] = {}

    def of(self, ref: bytes) -> Tip:
        return self.by_ref.get(ref, _EMPTY)

    def moved(self, ref: bytes, tip: Tip) -> "Tips":
        return Tips(self.head, self.runs_ref, {**self.by_ref, ref: tip})

    def only(self, kept: Iterable[bytes]) -> "Tips":
        return Tips(self.head, self.runs_ref, {ref: self.by_ref[ref] for ref in kept})

    @property
    def size(self) -> int:
        return sum([tip.size for tip in self.by_ref.values()])


_EMPTY = Tip()


def load(
    tx: Transaction, reader: ObjectReader, repo: Repo, wanted: Iterable[bytes], cached: Tips | None
) -> Tips:
    found = {}
    for ref in wanted:
        known = cached.of(ref) if cached else _EMPTY
        if (commit := refs.target(tx, repo.id, ref)) != ZERO_ID:
            found[ref] = known if known.commit == commit else _read(tx, reader, repo, commit)
    return Tips(repo.head, repo.runs_ref, found)


def _read(tx: Transaction, reader: ObjectReader, repo: Repo, commit: str) -> Tip:
    root = reader.tree(reader.commit(commit).tree)
    foreign = {name: root[name].id for name in OWN_FILES if name in root}
    if foreign and runs.by_commit(tx, repo.id, commit):
        foreign = {}
    for writer in _likely_writers(tx, reader, repo, commit) if foreign else ():
        written = reader.tree(reader.commit(writer).tree)
        foreign = {
            name: oid for name, oid in foreign.items() if name not in written or written[name].id != oid
        }
    return Tip.of(commit, root)._replace(foreign=foreign)


def _likely_writers(tx: Transaction, reader: ObjectReader, repo: Repo, commit: str) -> list[str]:
    """The branch's last run, and the repo's, which a merge may have brought in."""
    if not (newest := runs.last_before(tx, repo.id)):
        return []
    line, roots = [commit], shallow.roots(tx, repo.id)
    while (
        len(line) < NEAR_COMMITS
        and line[-1] not in (*roots, newest.sha)
        and (parents := reader.commit(line[-1]).parents)
    ):
        line.append(parents[0])
    of_runs = runs.commits_among(tx, [(repo.id, oid) for oid in line])
    return [newest.sha, *[oid for oid in line if (repo.id, oid) in of_runs][:1]]
