from artifacts_server.client.content_operations import ContentOperations, WriteOperations
from artifacts_server.client.repo_operations import RepoOperations, UpstreamOperations
from artifacts_server.client.run_operations import ExampleOperations, RunOperations
from artifacts_server.client.token_operations import EventOperations, TokenOperations
from artifacts_server.client.transport import AsyncTransport, SyncTransport


class _Operations(
    RepoOperations,
    TokenOperations,
    ContentOperations,
    WriteOperations,
    RunOperations,
    ExampleOperations,
    EventOperations,
    UpstreamOperations,
):
    pass


class Client(_Operations, SyncTransport):
    """The REST API. Repos are named `NAMESPACE/REPO`.

    `url` defaults to ARTIFACTS_URL. `token` defaults to ARTIFACTS_TOKEN, ARTIFACTS_ADMIN_TOKEN, an exchange
    of ARTIFACTS_OIDC_TOKEN_FILE, or the local data folder's admin token. A function given in its place is
    called at first, and after any 401.
    """


class AsyncClient(_Operations, AsyncTransport):
    """`Client`, with every method a coroutine."""
