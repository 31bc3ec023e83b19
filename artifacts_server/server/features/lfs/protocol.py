"""Git LFS's batch API, and its basic transfer."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from aiohttp import hdrs, web

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, NotFound, Refusal, TooLarge, Unsupported
from artifacts_server.server.features.lfs import routes as lfs
from artifacts_server.server.features.lfs.lfs_uploads import LfsUploads
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web import inputs, refusals
from artifacts_server.server.kernel.web.caller import Call, base_url
from artifacts_server.wire.lfs import MAX_BATCH, MEDIA_TYPE, OID, BatchObject, LfsBatch

_LFS = "/git/{namespace}/{repo}/info/lfs"

routes = web.RouteTableDef()


def _lfs_route(
    handler: Callable[[Call, Address], Awaitable[web.StreamResponse]],
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            call = await Call.authenticate(request)
            return await handler(call, call.address_of(request.match_info["repo"].removesuffix(".git")))
        except Exception as failure:
            return _refused(refusals.as_refusal(failure))

    return handle


def _refused(refusal: Refusal) -> web.Response:
    status, headers = refusals.status_of(refusal), refusals.headers_of(refusal)
    return web.json_response(
        {"message": str(refusal)}, status=status, headers=headers, content_type=MEDIA_TYPE
    )


@routes.post(_LFS + "/objects/batch")
@_lfs_route
async def lfs_batch(call: Call, address: Address) -> web.StreamResponse:
    asked = await inputs.small_body(call, LfsBatch)
    if len(asked.objects) > MAX_BATCH:
        raise TooLarge(f"the batch has more than the limit of {MAX_BATCH:,} objects")
    await Call.authenticate(call.request)  # The token may have ended while the body was held back.
    if asked.hash_algo not in (None, "sha256"):
        raise Conflict("only the hash_algo sha256 is supported")
    if asked.transfers and "basic" not in asked.transfers:
        raise Unsupported("only the basic transfer is supported")
    sizes = {each.oid: each.size for each in asked.objects if _is_valid(each)}
    pending: dict[str, Refusal | None]
    if asked.operation == "upload":
        pending = await call.services[LfsUploads].announce(
            await call.services.destinations.authorise(address), sizes
        )
    else:
        stored = await content.read(call.storage, address.get, lambda found: found.lfs_sizes(sizes))
        pending = {
            oid: None if oid in stored else NotFound("the repo does not have this object") for oid in sizes
        }
        sizes |= stored

    def answer(each: BatchObject) -> dict[str, Any]:
        if not _is_valid(each):
            return _with_error(
                each, Unsupported("an object needs a SHA-256 as its oid, and a size of 0 or more")
            )
        if refusal := pending.get(each.oid):
            return _with_error(each, refusal)
        actions = (
            {"actions": {asked.operation: _action(call, address, each.oid)}} if each.oid in pending else {}
        )
        return {"oid": each.oid, "size": sizes[each.oid], "authenticated": True, **actions}

    reply = {"transfer": "basic", "hash_algo": "sha256", "objects": [*map(answer, asked.objects)]}
    return web.json_response(reply, content_type=MEDIA_TYPE, headers={hdrs.CACHE_CONTROL: "no-store"})


def _is_valid(given: BatchObject) -> bool:
    return bool(OID.fullmatch(given.oid)) and given.size >= 0


def _with_error(given: BatchObject, refusal: Refusal) -> dict[str, Any]:
    error = {"code": refusals.status_of(refusal), "message": str(refusal)}
    return {"oid": given.oid, "size": given.size, "error": error}


def _action(call: Call, address: Address, oid: str) -> dict[str, Any]:
    """Describes an object's transfer, which uses the caller's own token.

    With `expires_in`, Git LFS asks again before that token has lapsed.
    """
    expires_at = call.grant.expires_at
    return {
        "href": f"{base_url(call.request)}/git/{address.namespace}/{address.name}.git/info/lfs/objects/{oid}",
        "header": {hdrs.AUTHORIZATION: call.request.headers[hdrs.AUTHORIZATION]},
        **({"expires_in": max(1, (expires_at - now_ms()) // 1000)} if expires_at else {}),
    }


@routes.put(_LFS + "/objects/{oid}")
@_lfs_route
async def lfs_upload(call: Call, address: Address) -> web.StreamResponse:
    await lfs.receive(call, address, lfs.checked_oid(call.request.match_info["oid"]))
    return web.Response()


@routes.get(_LFS + "/objects/{oid}")
@_lfs_route
async def lfs_download(call: Call, address: Address) -> web.StreamResponse:
    return await lfs.send(call, address)


@routes.route("*", _LFS + "/locks{rest:.*}")
async def lfs_locks(_: web.Request) -> web.StreamResponse:
    """A 404 tells Git LFS to push without verifying locks."""
    return _refused(NotFound("this server has no LFS locks"))
