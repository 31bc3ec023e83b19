"""Downloading and uploading one file through a signed link, with no token."""

from urllib.parse import quote

from aiohttp import hdrs, web

from artifacts_server.server.kernel.auth import access, passes
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.objects import ZERO_ID, GitObject, Kind
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web import envelope, inputs, refusals, streams
from artifacts_server.server.kernel.web.caller import SERVICES, Call, base_url
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.write import commits, file_edits
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.commits import Change, CreateCommit
from artifacts_server.wire.content import ReadBytes
from artifacts_server.wire.tokens import CreateLink, Link

api = Api()
routes = web.RouteTableDef()
_FILE = "/files/{path:(?s:.+)}"


@api.route("POST", R + "/links", 201)
async def create_link(call: Call, body: CreateLink) -> Link:
    """Makes a signed link. One for uploading needs `append`."""
    file_edits.new_path(body.path)
    signature, expires_at = await call.services.links.sign(call.address, body)
    if expires_at == call.grant.expires_at and "ttl" in body.model_fields_set:
        call.tell("The link expires sooner than was asked: it cannot outlast the token that signed it")
    # The signature goes in the query, which neither this server nor its example proxies log.
    url = f"{base_url(call.request)}/files/{quote(body.path)}?signature={signature}"
    return Link(url=url, method=body.method, expires_at=from_epoch_ms(expires_at))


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


async def _download(call: Call, opened: passes.Opened, text: str) -> web.StreamResponse:
    path, asked = paths.split(text), inputs.validated(ReadBytes, dict(call.request.query))
    blob = await content.read(
        call.storage,
        lambda tx: access.latest(tx, opened.repo),
        lambda found: found.file("HEAD", path, follow_lfs=asked.lfs),
    )
    return await streams.send_named_download(call, blob, path[-1])


async def _upload(call: Call, opened: passes.Opened, path: str) -> web.StreamResponse:
    headers = call.request.headers
    expected = ZERO_ID if headers.get(hdrs.IF_NONE_MATCH) == "*" else headers.get(hdrs.IF_MATCH)
    change = inputs.validated(Change, {"path": path, "expected": expected and expected.strip('"')})
    blob = await inputs.large_body(
        call,
        call.settings.max_file_bytes,
        "the file",
        "MAX_FILE_BYTES",
        lambda body: PackedObject.from_object(GitObject(Kind.BLOB, body)),
    )
    plan = commits.Planned(
        Destination(opened.address, opened.repo),
        CreateCommit(message=f"Upload {path!r}", changes=[change]),
        [Edit(change, paths.split(path), None, blob)],
    )
    [commit] = await call.services.commits.commit_files([plan])
    return envelope.success({"path": path, "etag": blob.id, "commit": commit.hash}, 201, call.messages)
