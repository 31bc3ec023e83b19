from artifacts_server.core.repos import namespaces
from artifacts_server.storage.catalog.namespaces import Namespace as NamespaceRow
from artifacts_server.web.caller import Call
from artifacts_server.web.rest.endpoint import Api, N
from artifacts_server.wire.base import Page, from_epoch_ms
from artifacts_server.wire.namespaces import CreateNamespace, ListNamespaces, Namespace

api = Api()


def _to_wire(row: NamespaceRow) -> Namespace:
    return Namespace(
        namespace=row.name,
        jurisdiction=row.jurisdiction,
        repo_count=row.repo_count,
        created_at=from_epoch_ms(row.created_at),
        updated_at=from_epoch_ms(row.updated_at),
    )


@api.route("POST", "/namespaces", 201)
async def create_namespace(call: Call, body: CreateNamespace) -> Namespace:
    row = await namespaces.create(call.catalog, call.grant, body.namespace, body.jurisdiction)
    return _to_wire(row)


@api.route("GET", "/namespaces")
async def list_namespaces(call: Call, query: ListNamespaces) -> Page[Namespace]:
    page = await namespaces.list_namespaces(call.catalog, call.grant, query)
    return page.map(_to_wire)


@api.route("GET", N)
async def get_namespace(call: Call) -> Namespace:
    return _to_wire(await namespaces.read(call.catalog, call.grant, call.namespace))


@api.route("DELETE", N, 204)
async def delete_namespace(call: Call) -> None:
    if unsent := await namespaces.delete(call.catalog, call.grant, call.namespace):
        call.tell(
            f"The namespace's webhooks are deleted with it. Events that they had yet to get: {unsent:,}"
        )
