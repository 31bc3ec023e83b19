from artifacts_server.client.content_operations import ContentOperations
from artifacts_server.client.event_operations import EventOperations
from artifacts_server.client.example_operations import ExampleOperations
from artifacts_server.client.repo_operations import RepoOperations
from artifacts_server.client.run_operations import RunOperations
from artifacts_server.client.token_operations import TokenOperations
from artifacts_server.client.transport import AsyncTransport, SyncTransport
from artifacts_server.client.upstream_operations import UpstreamOperations
from artifacts_server.client.write_operations import WriteOperations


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
