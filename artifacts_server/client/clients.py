from artifacts_server.client.example_operations import ExampleOperations
from artifacts_server.client.repo_operations import RepoOperations
from artifacts_server.client.run_operations import RunOperations
from artifacts_server.client.token_operations import TokenOperations
from artifacts_server.client.transport import AsyncTransport, SyncTransport


class _Operations(RepoOperations, TokenOperations, RunOperations, ExampleOperations):
    pass


class Client(_Operations, SyncTransport):
    """The REST API. Repos are named `NAMESPACE/REPO`.

    `url` defaults to ARTIFACTS_URL. `token` defaults to ARTIFACTS_TOKEN, ARTIFACTS_ADMIN_TOKEN or the local
    data folder's admin token; a function given in its place is called at first, and after any 401.
    """


class AsyncClient(_Operations, AsyncTransport):
    """`Client`, with every method a coroutine."""
