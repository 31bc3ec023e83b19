"""The REST routes that upload and download LFS objects."""

from aiohttp import web

from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.lfs.lfs_uploads import LfsUploads
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web import streams
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.web.streams import RequestBody
from artifacts_server.wire.lfs import OID, LfsObject, UploadLfs, pointer

api = Api()


def checked_oid(text: str) -> str:
    if not OID.fullmatch(text):
        raise InvalidInput("Invalid oid: it must be a SHA-256, as 64 lower-case hex digits", pointer="/oid")
    return text


async def receive(call: Call, address: Address, oid: str | None) -> LfsObject:
    destination, request = await call.services.destinations.authorise(address), call.request
    new = await call.services[LfsUploads].receive(
        destination, RequestBody(request), request.content_length or 0, oid
    )
    return LfsObject(oid=new.oid, size=new.size, pointer=pointer(new.oid, new.size))


async def send(call: Call, address: Address) -> web.StreamResponse:
    oid = checked_oid(call.request.match_info["oid"])
    blob = await content.read(call.storage, address.get, lambda found: found.lfs_object(oid))
    return await streams.send_download(call, blob, immutable=True)


@api.route("POST", R + "/lfs", 201, takes=bytes)
async def upload_lfs_object(call: Call, query: UploadLfs) -> LfsObject:
    """Stores the body as an LFS object and gives the pointer to commit, and needs `append`."""
    return await receive(call, call.address, query.oid)


@api.route("GET", R + "/lfs/{oid}", gives=bytes)
async def download_lfs_object(call: Call) -> web.StreamResponse:
    """Gives an LFS object, or a `Range` of it."""
    return await send(call, call.address)
