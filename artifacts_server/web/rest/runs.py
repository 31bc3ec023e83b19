from aiohttp import web

from artifacts_server.memory import ingest, rendering
from artifacts_server.memory.rendering import RenderedRun
from artifacts_server.tasks import in_thread
from artifacts_server.web.caller import Call
from artifacts_server.web.rest import envelope, inputs
from artifacts_server.web.rest.endpoint import Api, R
from artifacts_server.web.streams import RequestBody
from artifacts_server.wire.runs import RunReceipt, RunRecord

# Below this, handing a run to a thread costs more than rendering it.
RENDER_ON_LOOP_BYTES = 32 << 10

api = Api()


@api.route("POST", R + "/runs", 201)
async def record_run(call: Call) -> web.Response:
    settings = call.backend.settings
    destination = await call.catalog.read(call.address.destination)
    body = await RequestBody(call.request).read_all(settings.max_run_bytes, "the run", "MAX_RUN_BYTES")

    def render() -> RenderedRun:
        record = inputs.validated(RunRecord, inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH"))
        return rendering.render(record, settings)

    rendered = render() if len(body) <= RENDER_ON_LOOP_BYTES else await in_thread(render)
    [(run, is_new)] = await ingest.ingest(call.backend, destination, [rendered])
    receipt = RunReceipt(sha=run.sha, execution_id=run.execution_id, status=run.status)
    return envelope.success(receipt, 201 if is_new else 200)
