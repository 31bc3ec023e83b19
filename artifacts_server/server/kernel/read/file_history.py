"""Which commits changed a file, and which of them wrote each line."""

from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.read import content, inspection
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import content as wire
from artifacts_server.wire import run_message
from artifacts_server.wire.content import BlameRange
from artifacts_server.wire.runs import EXECUTION_TRAILER, ROLLBACK_TRAILER, RUN_TRAILER


async def log(storage: Storage, address: Address, query: wire.ReadLog, seconds: float) -> list[wire.Commit]:
    """Lists commits as `git log` does, with those of merged branches. An unknown ref has an empty log."""
    path, limit = paths.split(query.path), min(query.limit, wire.MAX_LOG_COMMITS)
    repo, tip = await content.read(
        storage, address.get, lambda found: (found.repo, found.find_commit(query.ref))
    )
    if not tip:
        return []
    async with inspection.queries(storage, repo, "log", seconds) as git:
        ids = await git.commits(tip, path, query.offset, limit)
    return await content.read(
        storage, address.get, lambda found: content.within_log_limit(map(found.commit, ids))
    )


async def count_commits(storage: Storage, address: Address, ref: str, at_most: int, seconds: float) -> int:
    repo, tip, _ = await inspection.locate(storage, address, ref, ())
    async with inspection.queries(storage, repo, "log", seconds) as git:
        return await git.count_commits(tip, at_most)


async def blame(
    storage: Storage, address: Address, query: wire.ReadBlame, seconds: float
) -> list[BlameRange]:
    path = paths.split(query.path)
    repo, tip, entry = await inspection.locate(storage, address, query.ref, path)
    if not entry.is_blob:
        raise InvalidInput("Invalid path: only a file has a blame", pointer="/path")
    async with inspection.queries(storage, repo, "blame", seconds) as git:
        blamed = await git.blame(tip, path)

    def describe(contents: Contents) -> list[BlameRange]:
        runs = {oid: run_of(contents.commit(oid), repo.name) for oid in {oid for _, _, oid in blamed}}
        ranges: list[BlameRange] = []
        for start, length, oid in blamed:
            first = ranges.pop().start if ranges and ranges[-1].hash == oid else start
            ranges.append(BlameRange(start=first, end=start + length - 1, hash=oid, run=runs[oid]))
        return ranges

    return await content.read(storage, address.get, describe)


def run_of(commit: wire.Commit, repo_name: str) -> str | None:
    """Names the run that made a commit, or that it is, as `repo@id`."""
    trailers = run_message.read_trailers(commit.message)
    named = trailers.get(RUN_TRAILER.lower()) or trailers.get(ROLLBACK_TRAILER.lower())
    own = trailers.get(EXECUTION_TRAILER.lower())
    return named or (own and f"{repo_name}@{own}") or None
