"""The route that merges a branch or a fork."""

from aiohttp import web

from artifacts_server.server.features.merges.merges import Merges
from artifacts_server.server.kernel.web import envelope, inputs
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.write import file_edits
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.commits import CreateMerge, Merge

api = Api()


@api.route("POST", R + "/merges", 201, takes=CreateMerge, gives=Merge)
async def merge(call: Call) -> web.Response:
    """Merges a branch or a fork. It needs `append`, or `write` for a protected target."""
    settings = call.settings

    def check(body: bytes) -> tuple[CreateMerge, list[Edit]]:
        request = inputs.body_of(call, CreateMerge, inputs.parsed(body, inputs.MAX_BODY_DEPTH))
        return request, file_edits.checked(request.resolutions, settings, "resolutions")

    if not inputs.is_small_and_received(call, settings.max_commit_bytes):  # Before a long body is taken.
        await call.address.read(call.catalog)
    request, edits = await inputs.large_body(
        call, settings.max_commit_bytes, "the merge", "MAX_COMMIT_BYTES", check
    )
    done = await call.services[Merges].merge(call.address, request, edits, call.tell)
    return envelope.success(done, 200 if done.dry_run or done.result == "up_to_date" else 201, call.messages)
