import asyncio
import logging
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

import click

from artifacts_server.cli.agent_options import ConnectorChoice, connector_options
from artifacts_server.cli.connection import url_option
from artifacts_server.cli.failures import explained
from artifacts_server.common import defaults

DEFAULT_PORT = 8787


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
        from artifacts_server.client import Client, Unreachable, credentials, environment
        from artifacts_server.codemode import Agents
        from artifacts_server.codemode.host import serve
        from artifacts_server.common.listening import listen, url_of
        from artifacts_server.common.logs import JsonLog

        token = credentials.lasting_token(data if data and defaults.admin_token_file(data).exists() else None)
        try:
            with Client(url, token) as client:
                client.list_runs(namespace, limit=1)  # A bad namespace or token would set every run aside.
        except Unreachable as away:
            click.echo(f"Runs will wait in the outbox: {away}", err=True)
        folder = (data or environment.default_data()) / ".agents"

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
