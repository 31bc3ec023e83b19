"""All that a run needs to know of its repo: the branches that it may go to, and their root folders."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.run_files import OWN_FILES
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.kernel.catalog import packs, refs, repos, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import LoggedCommit
from artifacts_server.server.kernel.git.objects import (
    ZERO_ID,
    GitObject,
    Kind,
    TreeEntry,
    build_tree,
    read_commit,
    read_tree,
)
from artifacts_server.server.kernel.git.packs import PackedObject, SmallPack
from artifacts_server.server.kernel.git.refs import DEFAULT_HEAD
from artifacts_server.server.kernel.storage.object_reader import ObjectReader

# How far back the run that wrote a file is looked for.
NEAR_COMMITS = 100
KEPT_BRANCHES = 256


class Tip(NamedTuple):
    """A branch's last commit, with as much of its root folder as the next run's commit needs."""

    commit: str = ZERO_ID
    others: tuple[bytes, ...] = (b"",) * (len(OWN_FILES) + 1)
    """The root's other entries as git stores them: those before each of a run's files, and the rest."""
    blobs: tuple[str, ...] = ()
    """The ids of its run files, which need not be stored again."""
    foreign: Mapping[bytes, str] = {}
    """What stands under the name of a run's file, though no run wrote it."""

    @classmethod
    def from_root(cls, commit: str, root: Mapping[bytes, TreeEntry]) -> "Tip":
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
    """A repo's known tips. A branch that is not among them is taken to be new; the commit point checks."""

    head: bytes = DEFAULT_HEAD
    runs_ref: bytes = DEFAULT_HEAD
    by_ref: Mapping[bytes, Tip] = {}

    def tip_at(self, ref: bytes) -> Tip:
        return self.by_ref.get(ref, _EMPTY)

    def moved(self, ref: bytes, tip: Tip) -> "Tips":
        return Tips(self.head, self.runs_ref, {**self.by_ref, ref: tip})

    def over(self, older: "Tips | None") -> "Tips":
        """Adds as many of the other branches in `older` as are worth keeping."""
        if not older or older.by_ref.keys() <= self.by_ref.keys():
            return self
        others = [each for each in older.by_ref.items() if each[0] not in self.by_ref]
        return self._replace(by_ref={**dict(others[-KEPT_BRANCHES:]), **self.by_ref})

    def only(self, kept: Set[bytes]) -> "Tips":
        if self.by_ref.keys() <= kept:
            return self
        return self._replace(by_ref={ref: self.by_ref[ref] for ref in kept if ref in self.by_ref})

    @property
    def size(self) -> int:
        return sum([tip.size for tip in self.by_ref.values()])


_EMPTY = Tip()


def load(
    tx: Transaction, reader: ObjectReader, repo: Repo, wanted: Iterable[bytes], cached: Tips | None
) -> Tips:
    """Reads the tips of these branches, and reuses each cached tip that is still current."""
    found = {}
    for ref in wanted:
        known = cached.tip_at(ref) if cached else _EMPTY
        if (commit := refs.target(tx, repo.id, ref)) != ZERO_ID:
            found[ref] = known if known.commit == commit else _read(tx, reader, repo, commit)
    return Tips(repo.head, repo.runs_ref, found)


class Wanted(NamedTuple):
    repo: Repo
    """The repo as it was last seen, which may be out of date."""
    refs: Set[bytes]
    cached: Tips | None


def peek(tx: Transaction, wanted: Sequence[Wanted]) -> list[Tips | None]:
    """Reads the tips of many repos in one round trip.

    A repo gets None if one of its tips is neither cached nor a run in its newest pack.
    """
    ids = {each.repo.id for each in wanted}
    spans = [(each.repo.id, ref, ref + b"\0") for each in wanted for ref in each.refs]
    found, listed, newest = tx.together(
        lambda: (repos.by_ids(tx, ids), refs.in_ranges(tx, spans), packs.newest_if_small(tx, ids))
    )
    current, targets = (
        {repo.id: repo for repo in found},
        {(repo_id, ref): oid for repo_id, ref, oid in listed},
    )

    def tips_of(repo_id: str, names: Set[bytes], cached: Tips) -> Tips | None:
        by_ref = {}
        for ref in names:
            commit = targets.get((repo_id, ref), ZERO_ID)
            if not (
                tip := cached.tip_at(ref)
                if cached.tip_at(ref).commit == commit
                else _in_pack(newest.get(repo_id), commit)
            ):
                return None
            by_ref[ref] = tip
        repo = current.get(repo_id)
        return Tips(repo.head, repo.runs_ref, by_ref) if repo else None

    return [tips_of(each.repo.id, each.refs, each.cached or Tips()) for each in wanted]


def _in_pack(pack: SmallPack | None, oid: str) -> Tip | None:
    objects = {each.id: each for each in pack.objects()} if pack else {}
    if oid not in objects:
        return None
    commit = read_commit(objects[oid].unpack().body)
    is_a_run = run_facts.find_runs([LoggedCommit(oid, 0, commit.message)])
    return (
        Tip.from_root(oid, read_tree(objects[commit.tree].unpack().body))
        if is_a_run and commit.tree in objects
        else None
    )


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
    return Tip.from_root(commit, root)._replace(foreign=foreign)


def _likely_writers(tx: Transaction, reader: ObjectReader, repo: Repo, commit: str) -> list[str]:
    """Finds the branch's last run, and the repo's, which a merge may have brought in."""
    if not (newest := runs.newest(tx, repo.id)):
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
