"""What runs programs: the sandboxes, the host's store and the outbox, opened and closed together."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.client import AsyncClient, AsyncOutbox
from artifacts_server.client.transport import TokenSource
from artifacts_server.codemode.attempt import Runtime
from artifacts_server.codemode.connectors import Connector
from artifacts_server.codemode.executions import Executions
from artifacts_server.codemode.history import history
from artifacts_server.codemode.sandboxes.javascript import JavaScript
from artifacts_server.codemode.sandboxes.python import Python
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.store import Store
from artifacts_server.codemode.values import AgentError
from artifacts_server.common.concurrency import cancelled, logged_failure

SETTLE_SECONDS = 30


class Engine(NamedTuple):
    executions: Executions
    store: Store
    client: AsyncClient
    outbox: AsyncOutbox


def with_history(connectors: Sequence[Connector]) -> dict[str, Connector]:
    """Maps the connectors by name, and adds the built-in `history`."""
    named = {each.name: each for each in (*connectors, history)}
    if len(named) <= len(connectors):
        raise AgentError("two connectors have the same name (`history` is built in)")
    return named


@asynccontextmanager
async def started(
    folder: Path,
    connectors: dict[str, Connector],
    limits: Limits,
    url: str | None,
    token: TokenSource | None,
    *,
    shared: bool = False,
) -> AsyncIterator[Engine]:
    """Opens an engine, and ends the runs that a crash left behind."""
    store, javascript, python = Store(folder, shared=shared), JavaScript(limits), Python(limits)
    async with AsyncExitStack() as opened:
        opened.push_async_callback(store.close)
        await store.open()
        client = await opened.enter_async_context(await asyncio.to_thread(AsyncClient, url, token))
        outbox = await opened.enter_async_context(AsyncOutbox(folder / "outbox.sqlite", url, token))
        opened.push_async_callback(python.close)
        opened.push_async_callback(javascript.close)
        await javascript.warm_up()
        runtime = Runtime(connectors, {"js": javascript, "python": python}, limits, store)
        executions = Executions(runtime, client, outbox)
        await executions.settle()
        opened.push_async_callback(executions.settle)
        opened.push_async_callback(cancelled, asyncio.create_task(_settle_now_and_then(executions, limits)))
        yield Engine(executions, store, client, outbox)


async def _settle_now_and_then(executions: Executions, limits: Limits) -> None:
    while True:
        await asyncio.sleep(min(SETTLE_SECONDS, limits.approval_seconds))
        with logged_failure("ending expired runs"):
            await executions.settle()
