"""The routes of namespaces and their limits."""

from artifacts_server.server.kernel.catalog.namespaces import Namespace as NamespaceRow
from artifacts_server.server.kernel.repos import namespaces
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N
from artifacts_server.wire.base import Page, from_epoch_ms
from artifacts_server.wire.namespaces import (
    CreateNamespace,
    Limits,
    ListNamespaces,
    Namespace,
    SetLimits,
    Use,
)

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
    """Creates a namespace, and needs the admin token."""
    row = await namespaces.create(call.catalog, call.grant, body.namespace, body.jurisdiction)
    return _to_wire(row)


@api.route("GET", "/namespaces")
async def list_namespaces(call: Call, query: ListNamespaces) -> Page[Namespace]:
    """Lists namespaces by name."""
    page = await namespaces.list_namespaces(call.catalog, call.grant, query)
    return page.map(_to_wire)


@api.route("GET", N)
async def get_namespace(call: Call) -> Namespace:
    """Gives one namespace."""
    return _to_wire(await namespaces.read(call.catalog, call.grant, call.namespace))


def _limits(row: NamespaceRow) -> Limits:
    used = Use(bytes=row.used_bytes, repos=row.repo_count)
    return Limits(**{name: getattr(row, name) for name in SetLimits.model_fields}, used=used)


@api.route("GET", N + "/limits")
async def get_limits(call: Call) -> Limits:
    """Gives the namespace's limits and its use."""
    return _limits(await namespaces.read_limits(call.catalog, call.grant, call.namespace))


@api.route("PUT", N + "/limits")
async def set_limits(call: Call, body: SetLimits) -> Limits:
    """Replaces all the limits and creates a missing namespace, and needs the admin token."""
    before, after = await namespaces.set_limits(call.catalog, call.grant, call.namespace, body)
    for name in SetLimits.model_fields:
        if name not in body.model_fields_set and getattr(before, name) is not None:
            call.tell(f"Lifted `{name}`, since the request left it out")
    return _limits(after)


@api.route("DELETE", N, 204)
async def delete_namespace(call: Call) -> None:
    """Deletes an empty namespace, and needs the admin token."""
    for message in await namespaces.delete(call.catalog, call.grant, call.namespace, call.services.features):
        call.tell(message)
