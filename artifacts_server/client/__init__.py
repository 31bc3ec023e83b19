"""The Python client. The names in `__all__` are the package's public interface."""

from artifacts_server.client.clients import AsyncClient, Client
from artifacts_server.client.failures import ApiError, ArtifactsError, Unreachable

__all__ = ["ApiError", "ArtifactsError", "AsyncClient", "Client", "Unreachable"]
