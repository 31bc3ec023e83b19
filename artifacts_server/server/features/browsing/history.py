"""A repo's branches and commits."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import Field

from artifacts_server.errors import TooLarge
from artifacts_server.server.features.browsing import repos
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.objects import Kind
from artifacts_server.server.kernel.read import content, file_history, inspection
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.web import listings
from artifacts_server.server.kernel.web.visit import Paged, R, Visit, page
from artifacts_server.server.kernel.write import named_refs
from artifacts_server.wire.content import ChangedFile, Diff, ReadBlame, ReadDiff, ReadLog

routes = web.RouteTableDef()
COMMITS_PER_PAGE = 50
REFS_PER_PAGE = 100
MOST_COUNTED_COMMITS = 10_000
LISTED_FILES = 300
# This limit applies in a diff of several files, where each file has a link to its own diff.
LINES_PER_FILE = 500
MAX_DIFFED_FILE_BYTES = 1 << 20
MAX_DIFFED_BYTES = 6 << 20


class Changes(NamedTuple):
    """A diff as a page shows it. `diffed` holds the paths whose lines are shown."""

    diff: Diff
    lines_per_file: int
    diffed: set[str]
    most_listed: int = LISTED_FILES


class _FindRefs(Paged):
    search: str = Field("", max_length=256)


@routes.get(R + "/branches")
@page
async def branches_page(visit: Visit) -> web.Response:
    query = visit.query(_FindRefs)

    def read(contents: Contents) -> dict[str, Any]:
        found = named_refs.numbered_page(contents, query.search.strip(), query.page, REFS_PER_PAGE)
        tips = {ref.name: ref.peeled_hash or ref.hash for ref in found.items}
        commits = {
            name: contents.commit(oid) for name, oid in tips.items() if contents.kind(oid) == Kind.COMMIT
        }
        return {"repo": contents.repo, "found": found, "commits": commits}

    values = await content.read(visit.storage, visit.address.get, read)
    return await visit.show(
        "branches", query=query, parent=await repos.parent_of(visit, values["repo"]), **values
    )


@routes.get(R + "/commits")
@page
async def commits_page(visit: Visit) -> web.Response:
    query, seconds = visit.query(ReadLog, limit=COMMITS_PER_PAGE + 1), visit.settings.query_seconds
    found = await file_history.log(visit.storage, visit.address, query, seconds)
    total = None
    if (found or query.ref != "HEAD") and not query.path:
        total = await file_history.count_commits(
            visit.storage, visit.address, query.ref, MOST_COUNTED_COMMITS + 1, seconds
        )
    return await visit.show(
        "commits",
        run_of=file_history.run_of,
        query=query,
        found=found,
        total=total,
        most_counted=MOST_COUNTED_COMMITS,
        per_page=COMMITS_PER_PAGE,
    )


@routes.get(R + "/blame")
@page
async def blame_page(visit: Visit) -> web.Response:
    query = visit.query(ReadBlame)
    path = paths.split(query.path)
    _, tip, entry = await inspection.locate(visit.storage, visit.address, query.ref, path)
    ranges = await file_history.blame(
        visit.storage, visit.address, query.model_copy(update={"ref": tip}), visit.settings.query_seconds
    )
    ranges = [each for each in ranges if each.start <= listings.MAX_LINES]
    blob, commits = await content.read(
        visit.storage,
        visit.address.get,
        lambda found: (
            found.blob(entry.id),
            {oid: found.commit(oid) for oid in {each.hash for each in ranges}},
        ),
    )
    start = await inspection.blob_start(visit.storage, blob, listings.MAX_BYTES)
    return await visit.show("blame", query=query, ranges=ranges, commits=commits, blob=blob, start=start)


@routes.get(R + "/commits/{commit}")
@page
async def commit_page(visit: Visit) -> web.Response:
    def read(contents: Contents) -> dict[str, Any]:
        commit = contents.commit(contents.commit_id(visit.request.match_info["commit"]))
        run = runs.by_commit(contents.tx, contents.repo.id, commit.hash)
        parents = [each for each in commit.parents[:8] if contents.kind(each)]  # History may be cut short.
        return {
            "repo": contents.repo,
            "commit": commit,
            "parents": parents,
            "run": run,
            "cause": None if run else file_history.run_of(commit, contents.repo.name),
        }

    values = await content.read(visit.storage, visit.address.get, read)
    query = visit.query(
        ReadDiff, to=values["commit"].hash, source_repo=None, merge_base=False, **{"from": None}
    )
    diff = partial(inspection.diff, visit.storage, visit.address, query, visit.settings.query_seconds)
    return await visit.show(
        "commit", changes=await changes(visit, diff, visit.address, visit.address), **values
    )


async def changes(
    visit: Visit, make_diff: Callable[[inspection.Chooser], Awaitable[Diff]], *sides: Address
) -> Changes | None:
    """Builds a page's diff between two repos' files, or returns None if it is too large.

    The smallest files are diffed first, so that a large one hides no other.
    """
    diffed: set[str] = set()

    async def choose(files: list[ChangedFile]) -> list[str]:
        if path := visit.request.query.get("path"):
            diffed.update(file.path for file in files)
            return [path, *(name for file in files[:1] for name in (file.path, file.old_path) if name)]
        old, new = [await _sizes(visit, each, files[:LISTED_FILES]) for each in sides]
        sizes = {
            each.path: (old.get(each.old_hash, 0), new.get(each.new_hash, 0)) for each in files[:LISTED_FILES]
        }
        lines, room, chosen = listings.MAX_LINES, MAX_DIFFED_BYTES, list[str]()
        for file in sorted(files[:LISTED_FILES], key=lambda each: sum(sizes[each.path])):
            lines -= min(LINES_PER_FILE, (file.additions or 0) + (file.deletions or 0))
            room -= sum(sizes[file.path])
            if lines >= 0 and room >= 0 and max(sizes[file.path]) <= MAX_DIFFED_FILE_BYTES:
                diffed.add(file.path)
                chosen += filter(None, (file.path, file.old_path))
        return chosen

    try:
        diff = await make_diff(choose)
    except TooLarge:
        return None
    return Changes(diff, LINES_PER_FILE if len(diff.files) > 1 else listings.MAX_LINES, diffed)


async def _sizes(visit: Visit, address: Address, files: list[ChangedFile]) -> dict[str | None, int]:
    def read(contents: Contents) -> dict[str | None, int]:
        ids = {oid for file in files for oid in (file.old_hash, file.new_hash) if oid}
        return {oid: info.size for oid in ids if (info := contents.objects.describe(oid))}

    return await content.read(visit.storage, address.get, read)
