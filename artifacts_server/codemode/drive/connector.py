"""The `drive` connector: the methods as tools, each working in the workspace of the run that calls it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from artifacts_server.client import AsyncClient
from artifacts_server.codemode.connectors import Connector, RunContext, Tool, from_function
from artifacts_server.codemode.drive import listing, reading, refusals, shell, writing
from artifacts_server.codemode.drive.workspace import Workspace

# The run's own limit ends a slow call. Calls wait for each other, so a shorter one would punish the last.
_TOOL_SECONDS = 86_400

_READING: list[Callable[..., Awaitable[Any]]] = [
    listing.ls,
    listing.stat,
    listing.exists,
    listing.du,
    listing.mounts,
    listing.find,
    reading.read,
    reading.cat,
    reading.readJson,
    reading.readBytes,
    reading.grep,
    reading.url,
    reading.uploadUrl,
]
_CHANGING: list[Callable[..., Awaitable[Any]]] = [
    writing.write,
    writing.append,
    writing.edit,
    writing.mkdir,
    writing.rm,
    writing.cp,
    writing.mv,
    shell.sh,
]
CHANGING = {method.__name__ for method in _CHANGING}
METHODS = {
    method.__name__: from_function(method, Workspace, timeout=_TOOL_SECONDS, positional=True)
    for method in (*_READING, *_CHANGING)
}


class Drive(Connector):
    """The namespace's repos as files. `no_code` names the mounts, or globs, that programs may not touch."""

    is_global = True

    def __init__(self, *, no_code: Sequence[str] = ()) -> None:
        about = (
            "Versioned files, at /<repo>/path. A run sees one snapshot and its own writes. Its changes are "
            "committed together when it completes, and not at all if it fails. Each method is also a global."
        )
        super().__init__("drive", *map(self._under_lock, METHODS.values()), description=about)
        self._no_code = no_code
        self._open: dict[str, tuple[Workspace, asyncio.Lock]] = {}

    def _under_lock(self, method: Tool) -> Tool:
        async def call(arguments: dict[str, Any], context: RunContext) -> Any:
            workspace, lock = self._open[context.execution_id]
            async with lock:  # Calls that are made together take effect in the order in which they were made.
                with refusals.coded():
                    return await method.call(arguments, workspace)

        return replace(method, call=call)

    @contextmanager
    def working(self, context: RunContext, client: AsyncClient, saved: Any) -> Iterator[Workspace]:
        """Opens a run's workspace for the length of the block.

        The agent's own history is not listed, since every search would then find the run before.
        """
        (namespace, _, history), execution_id = context.repo.partition("/"), context.execution_id
        workspace = Workspace(client, namespace, self._no_code, saved, history)
        self._open[execution_id] = workspace, asyncio.Lock()
        try:
            yield workspace
        finally:
            del self._open[execution_id]
