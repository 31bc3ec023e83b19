from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.write import named_refs
from artifacts_server.wire.base import Page
from artifacts_server.wire.content import CreateRef, DeleteRef, ListRefs, MoveRef, Ref

api = Api()


async def _change(call: Call, name: str, target: str | None, expected: str | None) -> Ref:
    full_name = named_refs.full_name(name, "/name")
    return await named_refs.change(
        call.storage, call.services.ref_changes, call.address, full_name, target, expected
    )


@api.route("GET", R + "/refs")
async def list_refs(call: Call, query: ListRefs) -> Page[Ref]:
    return await content.read(
        call.storage, call.address.get, lambda found: named_refs.list_refs(found, query)
    )


@api.route("POST", R + "/refs", 201)
async def create_ref(call: Call, body: CreateRef) -> Ref:
    return await _change(call, body.name, body.target, ZERO_ID)


@api.route("PATCH", R + "/refs/{name:.+}")
async def move_ref(call: Call, body: MoveRef) -> Ref:
    return await _change(call, call.request.match_info["name"], body.target, body.expected)


@api.route("DELETE", R + "/refs/{name:.+}")
async def delete_ref(call: Call, query: DeleteRef) -> Ref:
    return await _change(call, call.request.match_info["name"], None, query.expected)
