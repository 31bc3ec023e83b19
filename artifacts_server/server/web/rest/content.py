"""The routes that read a repo's commits, trees and files."""

from aiohttp import hdrs, web

from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.read import content, file_history, inspection, snapshots, trees
from artifacts_server.server.kernel.web import streams
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.web.streams import stream
from artifacts_server.wire.content import (
    MAX_LOG_COMMITS,
    BlameRange,
    BlobBytes,
    Commit,
    Diff,
    Grep,
    GrepResult,
    ListTree,
    ReadArchive,
    ReadBlame,
    ReadBlobs,
    ReadBytes,
    ReadDiff,
    ReadFile,
    ReadLog,
    ReadSnapshot,
    Snapshot,
    TreeEntry,
    TreeListing,
)

_ARCHIVE_TYPES = {"tar": "application/x-tar", "tar.gz": "application/gzip", "zip": "application/zip"}

api = Api()


def _hash(call: Call) -> str:
    return content.check_hash(call.request.match_info["hash"])


@api.route("GET", R + "/log", large=True)
async def read_log(call: Call, query: ReadLog) -> list[Commit]:
    """Lists commits along first parents, or with `path` all that changed it, as `git log` does."""
    if query.path:
        commits = await file_history.log(call.storage, call.address, query, call.settings.query_seconds)
    else:
        commits = await content.log(call.storage, call.address, query)
    if not commits and not query.offset:
        ref = query.ref[:200]
        call.tell(
            f"No commit of '{ref}' has changed that path"
            if query.path
            else f"No commit goes by the name '{ref}'"
        )
    elif len(commits) == MAX_LOG_COMMITS < query.limit:
        call.tell(f"A log has at most {MAX_LOG_COMMITS:,} commits: ask for the next with `offset`")
    return commits


@api.route("GET", R + "/blame", large=True)
async def read_blame(call: Call, query: ReadBlame) -> list[BlameRange]:
    """Says which commit, and which run, wrote each range of a file's lines."""
    return await file_history.blame(call.storage, call.address, query, call.settings.query_seconds)


@api.route("GET", R + "/commit/{hash}")
async def read_commit(call: Call) -> Commit:
    """Gives one commit."""
    return await content.read(call.storage, call.address.get, lambda found: found.commit(_hash(call)))


@api.route("GET", R + "/tree/{hash}", large=True)
async def read_tree(call: Call) -> list[TreeEntry]:
    """Lists one level of a tree or a commit."""
    return await content.read(
        call.storage, call.address.get, lambda found: trees.one_level(found, _hash(call))
    )


@api.route("GET", R + "/tree", large=True)
async def list_tree(call: Call, query: ListTree) -> TreeListing:
    """Lists a folder, at any depth. Its cursor stays on the snapshot of the first page."""
    listing = await content.read(
        call.storage, call.address.get, lambda found: trees.list_entries(found, query)
    )
    if query.modified:
        await inspection.date_entries(
            call.storage, call.address, query.ref, listing, call.settings.query_seconds
        )
    return listing


@api.route("GET", R + "/blob/{hash}", gives=bytes)
async def read_blob(call: Call, query: ReadBytes) -> web.StreamResponse:
    """Gives a file's bytes by their id. It takes one `Range`, and `If-None-Match`."""
    blob = await content.read(
        call.storage, call.address.get, lambda found: found.blob(_hash(call), follow_lfs=query.lfs)
    )
    return await streams.send_download(call, blob, immutable=True)


@api.route("GET", R + "/file", gives=bytes)
async def read_file(call: Call, query: ReadFile) -> web.StreamResponse:
    """Gives a file's bytes by ref and path. It takes one `Range`, and `If-None-Match`."""
    path = paths.split(query.path)
    blob = await content.read(
        call.storage, call.address.get, lambda found: found.file(query.ref, path, follow_lfs=query.lfs)
    )
    return await streams.send_download(call, blob)


@api.route("GET", R + "/raw/{ref:[^/]+}/{path:.+}", gives=bytes)
async def read_raw(call: Call, query: ReadBytes) -> web.StreamResponse:
    """Gives a file as an image, a PDF, plain text or bytes. Write a slash in the ref as `%2F`."""
    ref, path = call.request.match_info["ref"], paths.split(call.request.match_info["path"])
    blob = await content.read(
        call.storage, call.address.get, lambda found: found.file(ref, path, follow_lfs=query.lfs)
    )
    return await streams.send_named_download(call, blob, path[-1])


@api.route("GET", R + "/diff", large=True)
async def read_diff(call: Call, query: ReadDiff) -> Diff:
    """Compares two commits, by default `HEAD` with its first parent."""
    return await inspection.diff(call.storage, call.address, query, call.settings.query_seconds)


@api.route("GET", R + "/grep", large=True)
async def grep(call: Call, query: Grep) -> GrepResult:
    """Finds lines by a Perl-style regular expression, and passes over binary files."""
    return await inspection.grep(call.storage, call.address, query, call.settings.query_seconds)


@api.route("GET", R + "/archive", gives=bytes)
async def download_archive(call: Call, query: ReadArchive) -> web.StreamResponse:
    """Gives a commit's files, with LFS files in place of pointers. `export-ignore` does not apply."""
    repo, commit, _ = await inspection.locate(call.storage, call.address, query.ref, paths.split(query.path))
    headers = {
        **streams.INERT,
        hdrs.CONTENT_TYPE: _ARCHIVE_TYPES[query.format],
        hdrs.CONTENT_DISPOSITION: f'attachment; filename="{repo.name}-{commit[:12]}.{query.format}"',
    }
    blocks = await inspection.archive(call.storage, repo, commit, query, call.tell)
    return await stream(call.request, web.StreamResponse(headers=headers), blocks)


@api.route("POST", R + "/blobs", large=True)
async def read_blobs(call: Call, body: ReadBlobs) -> list[BlobBytes]:
    """Gives up to 1,000 blobs in base64, of 8 MiB in all."""
    return await content.read(call.storage, call.address.get, lambda found: found.blobs(body.hashes))


@api.route("GET", R + "/snapshot")
async def read_snapshot(call: Call, query: ReadSnapshot) -> Snapshot:
    """Gives the default branch at one moment. Pass its `at` to other repos, to see them as of then."""
    return await content.read(
        call.storage, call.address.get, lambda found: snapshots.take(found, call.grant, query.at)
    )
