"""Checking the data itself. The bare repos are only a view of it, so each is built afresh for git's fsck."""

import struct
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from artifacts_server.errors import Outage, Unavailable
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.sql import expired_runs, runs
from artifacts_server.server.kernel.catalog import lfs, namespaces, refs, repos
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.transaction import NotReady
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.program import Git, GitFailed
from artifacts_server.server.kernel.hooks import Check, defined
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare.bare_folder import BareFolder
from artifacts_server.server.kernel.storage.stored_data import StoredData
from artifacts_server.server.maintenance import backups
from artifacts_server.server.wiring import FEATURES


async def faults(settings: Settings, track: Callable[[Sequence[str]], Iterable[str]]) -> AsyncIterator[str]:
    """Yields each fault in the data.

    A server may be running. `track` is given the repos' ids to go through.
    """
    with backups.open_source(settings) as state:
        state.instance()
        for damage in state.catalog_faults():
            yield f"the catalog: {damage}"
        is_current = state.has_table("lfs_objects")  # A backup of the first release has less to check.
        checks = defined(each.checked for each in FEATURES if all(map(state.has_table, each.tables)))
        with state.reading() as tx:
            ids, miscounted = repos.ids(tx), namespaces.miscounted(tx) if is_current else []
        for name in miscounted:
            yield f"{name}: its use is not the sum of its repos. `artifacts repair` mends that"
        git, is_sound = Git(1), cache(state.lfs_is_sound)
        with state.held(), tempfile.TemporaryDirectory(prefix="check-", dir=state.folder) as scratch:
            for repo_id in track(ids):
                if is_current and (fault := _lfs_fault_of(state, repo_id, is_sound)):
                    yield fault
                folder = BareFolder(Path(scratch, "repo.git"))
                if fault := await _fault_of(state, git, folder, repo_id, is_current, checks):
                    yield fault
                folder.erase()
                state.drop_copies()


def _lfs_fault_of(state: StoredData, repo_id: str, is_sound: Callable[[LfsObject], bool]) -> str | None:
    with state.reading() as tx:
        repo, listed = repos.by_id(tx, repo_id), lfs.of_repo(tx, repo_id)
    if not repo:
        return None
    name = f"{repo.namespace}/{repo.name}"
    if damaged := [each.file for each in listed if not is_sound(each)]:
        return f"{name}: {len(damaged):,} LFS files are missing or damaged, such as lfs/{damaged[0]}"
    if sum(each.size for each in listed) != repo.lfs_size:
        return f"{name}: its size is not the sum of its LFS objects. `artifacts repair` mends that"
    return None


async def _fault_of(
    state: StoredData, git: Git, folder: BareFolder, repo_id: str, is_current: bool, checks: Sequence[Check]
) -> str | None:
    with state.reading() as tx:
        if not (repo := repos.by_id(tx, repo_id)):
            return None
        name = f"{repo.namespace}/{repo.name}"
        tips, of_runs = [ref.target for ref in refs.under(tx, repo_id)], runs.commits(tx, repo_id)
        mismatches = {what: ids for check in checks for what, ids in check.find(tx, repo).items()}
        expired = expired_runs.commits(tx, repo_id) if is_current else set()
        try:
            try:
                folder.update(tx, state.packs, repo)
            except NotReady as first:
                first.prepare()
                folder.update(tx, state.packs, repo)
        except Outage:
            raise
        except Unavailable as lost:
            return f"{name}: {lost}"
        except FileNotFoundError as missing:
            return f"{name}: {missing.filename} is missing"
        except struct.error:
            return f"{name}: the listing of one of its small packs is damaged"
    try:
        await git.run(folder.path, "fsck", "--full", "--no-dangling", "--no-progress")
        in_history = await run_facts.runs_reached(Graph(git, folder.path), tips)
    except GitFailed as failure:
        return f"{name}: git fsck fails: {str(failure)[:500]}"
    mismatches = {
        "runs in its history are not listed": in_history.keys() - of_runs - expired,
        "listed runs are not in its history": of_runs - in_history.keys(),
        **mismatches,
    }
    problems = [f"{len(ids):,} {what}, such as {min(ids)}" for what, ids in mismatches.items() if ids]
    return f"{name}: {'; '.join(problems)}. `artifacts repair` mends that" if problems else None
