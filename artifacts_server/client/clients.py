"""The sync and async clients, each made of the API's operations and a transport."""

from artifacts_server.client.content_operations import ContentOperations
from artifacts_server.client.repo_operations import RepoOperations
from artifacts_server.client.run_operations import RunOperations
from artifacts_server.client.token_operations import TokenOperations
from artifacts_server.client.transport import AsyncTransport, SyncTransport


class _Operations(RepoOperations, TokenOperations, ContentOperations, RunOperations):
    pass


class Client(_Operations, SyncTransport):
    """A client of the REST API. Repos are named `NAMESPACE/REPO`.

    `url` defaults to ARTIFACTS_URL. `token` defaults to ARTIFACTS_TOKEN, ARTIFACTS_ADMIN_TOKEN, an exchange
    of ARTIFACTS_OIDC_TOKEN_FILE, or the local data folder's admin token. A function given in its place is
    called at first, and after any 401.
    """


class AsyncClient(_Operations, AsyncTransport):
    """A `Client` whose operations are coroutines."""
