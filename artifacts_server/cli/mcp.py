import asyncio
import hashlib
import logging
import os
from contextlib import ExitStack, closing
from pathlib import Path

import click

from artifacts_server.cli.connection import data_option, url_option
from artifacts_server.cli.failures import explained
from artifacts_server.common import defaults

DEFAULT_PORT = 8788


@click.command()
@click.option("--namespace", help="Whose repos are the mounts. [default: the token's, or demo]")
@click.option("--agent", default="mcp", show_default=True, help="Runs are recorded in agent-NAME.")
@click.option(
    "--no-code", multiple=True, metavar="MOUNT", help="Keep programs out of it. A glob; repeatable."
)
@click.option("--runs-per-day", type=click.IntRange(min=0), help="For each agent, or over HTTP each token.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP at /mcp, to callers with their own tokens.")
@click.option("--host", default=defaults.DEFAULT_HOST, show_default=True, help="With --http.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"Implies --http. [default: {DEFAULT_PORT}]")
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
    runs_per_day: int | None,
    http: bool,
    host: str,
    port: int | None,
    state: Path | None,
    url: str | None,
    data: Path | None,
) -> None:
    """Offer repos as a versioned drive to any MCP client, over stdio unless --http is given."""
    with explained(), ExitStack() as opened:
        from artifacts_server.client import Client, credentials
        from artifacts_server.codemode import Drive, engine
        from artifacts_server.codemode.executions import agent_repo
        from artifacts_server.codemode.mcp_server import transports
        from artifacts_server.codemode.settings import AgentSettings
        from artifacts_server.common.listening import listen, url_of
        from artifacts_server.common.logs import JsonLog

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
            listener = opened.enter_context(listen(host, DEFAULT_PORT if port is None else port))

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
