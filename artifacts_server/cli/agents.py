"""The commands that serve agents: `agents serve` and `mcp`."""

import asyncio
import hashlib
import importlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from artifacts_server.cli import connection
from artifacts_server.cli.connection import data_option, url_option
from artifacts_server.cli.output import explained
from artifacts_server.common import defaults

if TYPE_CHECKING:
    from artifacts_server.codemode import Connector

_MCP_KEYS = ("url", "headers", "command", "args", "env", "timeout")
DEFAULT_PORT = 8787
MCP_PORT = 8788


def connector_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--drive", is_flag=True, help="The namespace's repos, as the connector `drive`."),
        click.option(
            "--files",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="A folder of CSV, JSON and Markdown files, as the connector `data`.",
        ),
        click.option(
            "--mcp",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help='A JSON file of "mcpServers", each of which becomes a connector.',
        ),
        click.option(
            "--connector",
            multiple=True,
            metavar="FILE.py|MODULE",
            help="Use the connectors that it defines. Repeatable.",
        ),
    ):
        command = option(command)
    return command


class ConnectorChoice(NamedTuple):
    """The values of the options that `connector_options` adds."""

    connector: tuple[str, ...]
    mcp: Path | None
    files: Path | None
    drive: bool

    def sources(self) -> list[str]:
        paths = [str(path.resolve()) for path in (self.mcp, self.files) if path]
        return [*self.connector, *paths, *["drive"] * self.drive]

    async def open(self, opened: AsyncExitStack, leave_out: Iterable[Path] = ()) -> "list[Connector]":
        """Opens the chosen connectors. If none is chosen, it gives the sample wall of lamps."""
        from artifacts_server.codemode import Drive, files_connector, lamps, mcp_connector, names
        from artifacts_server.codemode.settings import AgentSettings
        from artifacts_server.common.concurrency import in_thread, opened_in_thread

        chosen = [each for source in self.connector for each in await in_thread(_load_connectors, source)]
        servers = await in_thread(_mcp_servers, self.mcp) if self.mcp else {}
        taken = [*(each.name for each in chosen), *["data"] * bool(self.files), *["drive"] * self.drive]
        for name, usable in names.for_connectors(servers, taken).items():
            try:
                chosen.append(await opened.enter_async_context(mcp_connector(usable, **servers[name])))
            except (ValueError, TypeError) as problem:
                raise click.ClickException(f"{self.mcp}: {name}: {problem}") from None
        if files := self.files:
            loading = opened_in_thread(lambda: files_connector(files, leave_out=leave_out))
            chosen.append(await opened.enter_async_context(loading))
        if self.drive:
            chosen.append(Drive(no_code=AgentSettings.load().drive_no_code))
        return chosen or [lamps]


def _load_connectors(source: str) -> "list[Connector]":
    """Imports a file or a module, and returns the connectors that it defines."""
    from artifacts_server.codemode import Connector

    is_file = source.endswith(".py")
    sys.path.append(str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        module = importlib.import_module(Path(source).stem if is_file else source)
    except Exception as failure:
        raise click.ClickException(f"cannot load {source}: {type(failure).__name__}: {failure}") from None
    if is_file and Path(module.__file__ or "").resolve() != Path(source).resolve():
        raise click.ClickException(f"cannot load {source}: another module has that name, so rename the file")
    if not (
        found := list(dict.fromkeys(each for each in vars(module).values() if isinstance(each, Connector)))
    ):
        raise click.ClickException(f"{source} defines no Connector")
    return found


def _mcp_servers(file: Path) -> dict[str, dict[str, Any]]:
    try:
        return {
            name: {key: server[key] for key in _MCP_KEYS if key in server}
            | {"requires_approval": server.get("requiresApproval", ())}
            for name, server in json.loads(file.read_bytes())["mcpServers"].items()
        }
    except ValueError as problem:
        raise click.ClickException(f"{file} is not valid JSON: {problem}") from None
    except (LookupError, TypeError, AttributeError):
        raise click.ClickException(
            f'{file} must be {{"mcpServers": {{NAME: {{"command" or "url": ...}}}}}}'
        ) from None


@click.group()
def agents() -> None:
    """Code Mode agents that run on this machine."""


@agents.command("serve")
@click.option("--namespace", default="demo", show_default=True, help="Where the agents' repos are.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Its state goes in DATA/.agents. [default: ./namespaces]",
)
@click.option("--host", default=defaults.DEFAULT_HOST, show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@url_option
@connector_options
def serve_agents(
    namespace: str, data: Path | None, host: str, port: int, url: str | None, **chosen: Any
) -> None:
    """Run the agent host. With no connector chosen, agents get a sample wall of lamps."""
    with explained():
        from artifacts_server.client import Client, Unreachable, credentials
        from artifacts_server.codemode import Agents
        from artifacts_server.codemode.host import serve
        from artifacts_server.common.serving import JsonLog, listen, url_of

        token = credentials.lasting_token(data if data and defaults.admin_token_file(data).exists() else None)
        try:
            with Client(url, token) as client:
                client.list_runs(namespace, limit=1)  # A bad namespace or token would set every run aside.
        except Unreachable as away:
            click.echo(f"Runs will wait in the outbox: {away}", err=True)
        folder = (data or credentials.default_data()) / ".agents"

        async def run() -> None:
            async with AsyncExitStack() as opened:
                connectors = await ConnectorChoice(**chosen).open(opened)
                running = await opened.enter_async_context(
                    Agents(folder, namespace, connectors, url=url, token=token)
                )
                await serve(running, token, listener, lambda: click.echo(welcome))

        with closing(JsonLog()) as log, listen(host, port) as listener:
            logging.basicConfig(handlers=[log])
            address = url_of(host, listener.getsockname()[1])
            welcome = (
                f"Serving the agents of {namespace} at {address}\n\n"
                "Next, with TOKEN set to the token that it was started with:\n\n"
                f'  curl {address}/agents/ada/execute -H "Authorization: Bearer $TOKEN" \\\n'
                "    -d 'async () => 6 * 7'\n"
            )
            asyncio.run(run())


def _serve_memory(namespace: str | None, scope: str | None, url: str | None, data: Path | None) -> None:
    from artifacts_server.client import ArtifactsError, credentials

    if not find_spec("mcp"):
        raise click.ClickException("--memory needs the MCP SDK: pip install 'mcp>=2.4,<3'")
    from artifacts_server.integrations import mcp_memory

    try:
        asyncio.run(mcp_memory.serve(url, credentials.default_source(url, data), namespace, scope))
    except ArtifactsError as failure:
        raise click.ClickException(str(failure)) from None


@click.command()
@click.option("--namespace", help="Whose repos are the mounts. [default: the token's, or demo]")
@click.option("--agent", default="mcp", show_default=True, help="Runs are recorded in agent-NAME.")
@click.option(
    "--no-code", multiple=True, metavar="MOUNT", help="Keep programs out of it. A glob; repeatable."
)
@click.option(
    "--memory", is_flag=True, help="Offer only the recall of examples, with no drive and no sandbox."
)
@click.option(
    "--scope", help="With --memory: the pool of examples. [default: the token's only one, or default]"
)
@click.option("--runs-per-day", type=click.IntRange(min=0), help="For each agent, or over HTTP each token.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP at /mcp, to callers with their own tokens.")
@click.option("--host", default=defaults.DEFAULT_HOST, show_default=True, help="With --http.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"Implies --http. [default: {MCP_PORT}]")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="For the outbox and recent runs. [default: ~/.local/state/artifacts-server]",
)
@url_option
@data_option
def mcp(
    namespace: str | None,
    agent: str,
    no_code: tuple[str, ...],
    memory: bool,
    scope: str | None,
    runs_per_day: int | None,
    http: bool,
    host: str,
    port: int | None,
    state: Path | None,
    url: str | None,
    data: Path | None,
) -> None:
    """Offer any MCP client repos as a versioned drive, or with --memory the recall of examples.

    It serves over stdio, or the drive over HTTP with --http.
    """
    if memory:
        if http or port is not None or no_code or runs_per_day is not None:
            raise click.UsageError("--memory serves over stdio, and takes none of the drive's options")
        _serve_memory(namespace, scope, url, data)
        return
    if scope:
        raise click.UsageError("--scope goes with --memory")
    connection.require_server("mcp")
    with explained(), ExitStack() as opened:
        from artifacts_server.client import Client, credentials
        from artifacts_server.codemode import Drive, engine
        from artifacts_server.codemode.executions import agent_repo
        from artifacts_server.codemode.mcp_server import transports
        from artifacts_server.codemode.settings import AgentSettings
        from artifacts_server.common.serving import JsonLog, listen, url_of

        logging.basicConfig(handlers=[opened.enter_context(closing(JsonLog()))])
        settings, token = AgentSettings.load(runs_per_day=runs_per_day), credentials.default_source(url, data)
        with Client(url, token) as client:
            namespace = namespace or client.get_own_token().namespace or "demo"
            client.list_runs(namespace, limit=1)  # A bad namespace would set every run aside.
        repo, drive = agent_repo(namespace, agent), Drive(no_code=[*no_code, *settings.drive_no_code])
        home = state or Path(
            os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "artifacts-server"
        )
        folder = home / f"mcp-{hashlib.sha256(f'{client.url} {repo}'.encode()).hexdigest()[:16]}"
        listener = None
        if http or port is not None:
            listener = opened.enter_context(listen(host, MCP_PORT if port is None else port))

        async def run() -> None:
            # Each MCP client starts a process of its own, so the folder is shared.
            connectors, limits = engine.with_history([drive]), settings.limits()
            async with engine.started(folder, connectors, limits, url, token, shared=True) as running:
                if not listener:
                    return await transports.serve_stdio(running, drive, repo)
                address = url_of(host, listener.getsockname()[1]) + transports.PATH
                welcome = f"Serving the drive of {namespace} at {address}"
                return await transports.serve_http(
                    running, drive, repo, listener, lambda: click.echo(welcome)
                )

        asyncio.run(run())
