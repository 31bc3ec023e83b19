from urllib.parse import quote

from artifacts_server.server.kernel.web.caller import Call, base_url
from artifacts_server.server.kernel.web.endpoint import Api, R
from artifacts_server.server.kernel.write import file_edits
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.links import CreateLink, Link

api = Api()


@api.route("POST", R + "/links", 201)
async def create_link(call: Call, body: CreateLink) -> Link:
    file_edits.new_path(body.path)
    signature, expires_at = await call.services.links.sign(call.address, body)
    if expires_at == call.grant.expires_at and "ttl" in body.model_fields_set:
        call.tell("The link expires sooner than was asked: it cannot outlast the token that signed it")
    # In the query, which neither this server nor its example proxies log.
    url = f"{base_url(call.request)}/files/{quote(body.path)}?signature={signature}"
    return Link(url=url, method=body.method, expires_at=from_epoch_ms(expires_at))
