"""Retention: removing the runs that are older than their namespace keeps."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.retention.retention import Retention, overdue
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N
from artifacts_server.wire.base import Page
from artifacts_server.wire.namespaces import (
    PreviewRetention,
    RepoRetention,
)

api = Api()


@api.route("GET", N + "/retention")
async def preview_retention(call: Call, query: PreviewRetention) -> Page[RepoRetention]:
    """Says what retention would remove, and needs `admin` on `*`."""
    return await call.services[Retention].preview(call.grant, call.namespace, query)


FEATURE = without_data(
    "retention",
    overdue=overdue,
    api=api,
    jobs=lambda services: [Job("looking for old runs", services[Retention].cut_due)],
)
