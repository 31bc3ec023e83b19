"""Downloading and uploading one file through a signed link, with no token."""

from aiohttp import hdrs, web

from artifacts_server.server.kernel.auth import access, links
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.objects import ZERO_ID, GitObject, Kind
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web import downloads, envelope, inputs, refusals
from artifacts_server.server.kernel.web.caller import SERVICES, Call
from artifacts_server.server.kernel.write import commits
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.commits import Change, CreateCommit
from artifacts_server.wire.content import ReadBytes

routes = web.RouteTableDef()
_FILE = "/files/{path:(?s:.+)}"


@routes.get(_FILE, allow_head=False)
@routes.put(_FILE)
async def follow_link(request: web.Request) -> web.StreamResponse:
    path, signature = request.match_info["path"], request.query.get("signature", "")
    try:
        opened = await request.app[SERVICES].links.verify(signature, request.method, path)
        follow = _upload if request.method == hdrs.METH_PUT else _download
        return await follow(Call(request, opened.address.grant), opened, path)
    except Exception as failure:
        return refusals.as_envelope(refusals.as_refusal(failure))


async def _download(call: Call, opened: links.Opened, text: str) -> web.StreamResponse:
    path, asked = paths.split(text), inputs.validated(ReadBytes, dict(call.request.query))
    blob = await content.read(
        call.storage,
        lambda tx: access.latest(tx, opened.repo),
        lambda found: found.file("HEAD", path, follow_lfs=asked.lfs),
    )
    return await downloads.send_named(call, blob, path[-1])


async def _upload(call: Call, opened: links.Opened, path: str) -> web.StreamResponse:
    headers = call.request.headers
    expected = ZERO_ID if headers.get(hdrs.IF_NONE_MATCH) == "*" else headers.get(hdrs.IF_MATCH)
    change = inputs.validated(Change, {"path": path, "expected": expected and expected.strip('"')})
    blob = await inputs.large_body(
        *(call, call.settings.max_file_bytes, "the file", "MAX_FILE_BYTES"),
        lambda body: PackedObject.of(GitObject(Kind.BLOB, body)),
    )
    plan = commits.Planned(
        Destination(opened.address, opened.repo),
        CreateCommit(message=f"Upload {path!r}", changes=[change]),
        [Edit(change, paths.split(path), None, blob)],
    )
    [commit] = await call.services.commits.commit_files([plan])
    return envelope.success({"path": path, "etag": blob.id, "commit": commit.hash}, 201, call.messages)
