"""The pages of a repo's files and folders."""

from contextlib import suppress
from typing import Any

from aiohttp import web

from artifacts_server.errors import NotFound
from artifacts_server.server.features.browsing import repos
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.read import content, inspection, trees
from artifacts_server.server.kernel.read.content import Blob, Contents
from artifacts_server.server.kernel.web import listings, streams
from artifacts_server.server.kernel.web.visit import R, Visit, page
from artifacts_server.wire.base import Query
from artifacts_server.wire.content import ListTree, PathText, ReadFile
from artifacts_server.wire.lfs import POINTER_BYTES

routes = web.RouteTableDef()
ENTRIES_PER_PAGE = 500
MAX_IMAGE_BYTES = 10 << 20


class _Named(Query):
    name: PathText = "file"


@routes.get(R + "/files")
@page
async def files_page(visit: Visit) -> web.Response:
    query = visit.query(ListTree, limit=ENTRIES_PER_PAGE, recursive=False)
    path = paths.split(query.path)

    def read(contents: Contents) -> dict[str, Any]:
        found: dict[str, Any] = {"repo": contents.repo, "tree": None, "blob": None}
        if query.ref == "HEAD" and not contents.find_commit("HEAD"):
            return found
        entry = contents.entry(contents.commit_id(query.ref), path)
        if not entry:
            raise NotFound("There is no such file or folder")
        if not (entry.is_folder or entry.is_blob):
            raise NotFound("That is a submodule: its files are in another repo")
        if entry.is_blob:
            return found | {"blob": _with_lfs(contents, entry.id)}
        tree = trees.list_entries(contents, query)
        small = (each for each in tree.entries if each.size and each.size < POINTER_BYTES)
        blobs = (
            {each.hash: _with_lfs(contents, each.hash) for each in small} if contents.repo.lfs_size else {}
        )
        return found | {
            "tree": tree,
            "lfs_sizes": {oid: each.size for oid, each in blobs.items() if each.lfs_file},
        }

    values = await content.read(visit.storage, visit.address.get, read)
    if not path:
        values |= await repos.heading(visit, values["repo"])
    if blob := values["blob"]:
        values["start"] = await inspection.blob_start(visit.storage, blob, listings.MAX_BYTES)
        is_image = (streams.passive_type(path[-1]) or "").startswith("image/")
        values["is_image"] = is_image and blob.size <= MAX_IMAGE_BYTES
    return await visit.show("files", ref=query.ref, names=[*map(name_to_text, path)], **values)


@routes.get(R + "/blobs/{hash:[0-9a-f]{40}}")
@page
async def blob_page(visit: Visit) -> web.StreamResponse:
    """Sends a file by its id, since one side of a conflict may have it under another path."""
    oid, name = visit.request.match_info["hash"], paths.split(visit.query(_Named).name)
    blob = await content.read(visit.storage, visit.address.get, lambda found: _with_lfs(found, oid))
    return await streams.send_named_download(visit, blob, b"".join(name[-1:]), to_save=False)


@routes.get(R + "/raw")
@page
async def raw_page(visit: Visit) -> web.StreamResponse:
    query = visit.query(ReadFile)
    path = paths.split(query.path)
    blob = await content.read(
        visit.storage, visit.address.get, lambda found: _with_lfs(found, found.file(query.ref, path).id)
    )
    return await streams.send_named_download(visit, blob, path[-1], to_save="save" in visit.request.query)


def _with_lfs(contents: Contents, oid: str) -> Blob:
    """Reads a blob, or the LFS file that it points at. It gives the pointer if the repo lacks that file."""
    with suppress(NotFound):
        return contents.blob(oid, follow_lfs=True)
    return contents.blob(oid)
