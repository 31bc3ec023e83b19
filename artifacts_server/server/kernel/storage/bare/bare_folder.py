"""One bare repo on disk, written from a snapshot of the catalog.

Each new agent gets one, so paths are joined as text here: pathlib would add a quarter to the work.
"""

import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from artifacts_server.server.kernel.catalog import packs, refs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import quarantine
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.git.refs import Ref
from artifacts_server.server.kernel.storage.pack_store import PackStore

MARKER = "artifacts-repo"
MAX_DERIVED_PACKS = 16

_CONFIG = (
    "# Written by artifacts-server from its catalog. Changes made in this folder are lost.\n"
    "[core]\n\trepositoryformatversion = 0\n\tbare = true\n[fsck]\n"
    + "".join(f"\t{check} = ignore\n" for check in quarantine.HARMLESS_FSCK_FINDINGS)
).encode()


def create_empty(path: Path, head: bytes = b"refs/heads/main") -> None:
    path.mkdir(parents=True)
    _write(f"{path}/{MARKER}", b"")
    for folder in ("objects", "objects/pack", "refs"):
        os.mkdir(f"{path}/{folder}")
    _write(f"{path}/config", _CONFIG)
    _write(f"{path}/HEAD", b"ref: %s\n" % head)


def create_borrowing(path: Path, lender: Path, roots: Sequence[str]) -> None:
    """Creates an empty repo that can read another's objects, for as long as that one stays open."""
    create_empty(path)
    (path / "objects" / "info").mkdir()
    (path / "objects" / "info" / "alternates").write_bytes(bytes(lender / "objects"))
    set_shallow_roots(path, roots)


class Derived(NamedTuple):
    """Pack files that hold the catalog's small packs, many to a file."""

    names: tuple[str, ...] = ()
    small_packs: tuple[int, ...] = ()


_NOTHING_DERIVED = Derived()


@dataclass
class BareFolder:
    """A bare repo that this process has written at `path`. Whatever it found there is never trusted."""

    path: Path
    on_other_disk: bool = False
    repo: Repo | None = None
    readers: int = 0
    stored: set[str] = field(default_factory=set)
    """The packs that are linked from the pack store."""
    derived: Derived = _NOTHING_DERIVED
    outdated: set[str] = field(default_factory=set)
    """The packs that only a running git may still want."""

    def pack_files(self, name: str) -> PackFiles:
        return PackFiles(self.path / f"objects/pack/pack-{name}.pack")

    def holds(self, repo: Repo) -> bool:
        """Says whether the folder has this repo, as it is since its last rewrite.

        After a rewrite, not even an outdated pack may stay in sight: a push could come to rely on it.
        """
        return bool(self.repo and (self.repo.id, self.repo.generation) == (repo.id, repo.generation))

    def update(self, tx: Transaction, store: PackStore, repo: Repo) -> None:
        """Brings the folder up to date with the catalog. It is safe to run again after a failure.

        Packs appear before the refs that need them, so git can read throughout.
        """
        if not self.repo or not self.holds(repo) or not self._looks_whole():
            self.erase()
            create_empty(self.path, repo.head)
        elif self.repo.version == repo.version:
            return
        listed = packs.of_repo(tx, repo.id)
        self._link(store, {pack.file for pack in listed if pack.file})
        self._derive(tx, tuple(pack.id for pack in listed if not pack.file))
        set_shallow_roots(self.path, shallow.roots(tx, repo.id))
        _replace(f"{self.path}/packed-refs", _packed_refs(refs.under(tx, repo.id)))
        if self.repo and self.repo.head != repo.head:
            _replace(f"{self.path}/HEAD", b"ref: %s\n" % repo.head)
        self.repo = repo

    def _looks_whole(self) -> bool:
        """Says whether the files are still there. Somebody may have removed the folder, or run `git gc`."""
        names = (*self.stored, *self.derived.names)
        wanted = [f"objects/pack/pack-{name}.{kind}" for name in names for kind in ("pack", "idx")]
        wanted += [MARKER, "config", "HEAD", "packed-refs", "refs", "objects/pack"]
        return all(os.path.exists(f"{self.path}/{each}") for each in wanted)

    def erase(self) -> None:
        """Removes the folder, or moves it aside if this server did not write it."""
        self.repo, self.stored, self.derived, self.outdated = None, set(), Derived(), set()
        if not self.path.exists():
            return
        if (self.path / MARKER).exists() or not any(self.path.iterdir()):
            # The marker goes last, so that what a crash leaves is still known to be ours.
            for folder in ("objects", "refs"):
                shutil.rmtree(self.path / folder, ignore_errors=True)
            for file in ("config", "HEAD", "packed-refs", "shallow"):
                (self.path / file).unlink(missing_ok=True)
            shutil.rmtree(self.path)
        else:
            # The folder is not one of ours, so somebody may want it.
            self.path.rename(self.path.with_name(f"{self.path.name}.displaced-{secrets.token_hex(4)}"))

    def remove_outdated(self) -> None:
        while self.outdated:
            files = self.pack_files(self.outdated.pop())
            files.idx.unlink(missing_ok=True)
            files.pack.unlink(missing_ok=True)

    def _link(self, store: PackStore, names: set[str]) -> None:
        missing = list(names - self.stored)
        for name, source in zip(missing, store.open_all(missing), strict=True):
            link = self.pack_files(name)
            for existing, new in ((source.pack, link.pack), (source.idx, link.idx)):
                new.unlink(missing_ok=True)
                (os.symlink if self.on_other_disk else os.link)(existing, new)
        self.outdated |= self.stored - names
        self.stored = names

    def _derive(self, tx: Transaction, small: tuple[int, ...]) -> None:
        """Writes the small packs that the folder lacks into a pack file."""
        names, written = self.derived
        if small == written:
            return
        if small[: len(written)] != written or len(names) >= MAX_DERIVED_PACKS:
            names, written = (), ()
        if missing := small[len(written) :]:
            name = secrets.token_hex(20)
            self.outdated.add(name)  # It counts as outdated until it is whole.
            self.pack_files(name).write(each for pack in missing for each in packs.small(tx, pack).objects())
            names = (*names, name)
        self.outdated = (self.outdated | set(self.derived.names)) - set(names)
        self.derived = Derived(names, small)


def set_shallow_roots(repo: Path, roots: Sequence[str]) -> None:
    if roots:
        _replace(f"{repo}/shallow", "".join(f"{root}\n" for root in roots).encode())
    else:  # Git takes even an empty file to mean that the repo is shallow.
        (repo / "shallow").unlink(missing_ok=True)


def _write(path: str, contents: bytes) -> None:
    with open(path, "wb") as file:
        file.write(contents)


def _replace(path: str, contents: bytes) -> None:
    _write(unfinished := f"{path}.tmp", contents)
    os.replace(unfinished, path)


def _packed_refs(listed: Sequence[Ref]) -> bytes:
    lines = [b"# pack-refs with: peeled fully-peeled sorted \n"]
    for ref in listed:
        lines.append(b"%s %s\n" % (ref.target.encode(), ref.name))
        if ref.peeled:
            lines.append(b"^%s\n" % ref.peeled.encode())
    return b"".join(lines)
