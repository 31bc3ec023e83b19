"""The Python client. The names in `__all__` are public."""

from artifacts_server.client.clients import AsyncClient, Client
from artifacts_server.client.outbox import AsyncOutbox, Outbox
from artifacts_server.client.outbox_file import OutboxEntry
from artifacts_server.client.requests import ApiError, ArtifactsError, MergeConflict, Unreachable
from artifacts_server.wire.prompts import examples_trailer, render_examples

__all__ = [
    "ApiError",
    "ArtifactsError",
    "AsyncClient",
    "AsyncOutbox",
    "Client",
    "MergeConflict",
    "Outbox",
    "OutboxEntry",
    "Unreachable",
    "examples_trailer",
    "render_examples",
]
