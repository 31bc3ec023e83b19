import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.failures import explained
from artifacts_server.common import defaults

if TYPE_CHECKING:
    from artifacts_server.server.kernel.settings import Settings

GUESSABLE_CHARACTERS = 16


@click.command()
@click.option("--data", type=click.Path(path_type=Path), help="The data folder. [default: ./namespaces]")
@click.option("--host", help=f"The address to listen on. [default: {defaults.DEFAULT_HOST}]")
@click.option("--port", type=int, help=f"0 picks a free one. [default: {defaults.DEFAULT_PORT}]")
@click.option("--public-url", help="The base of clone URLs, when clients come through a proxy.")
def serve(**flags: Any) -> None:
    """Run the server. Its other settings are ARTIFACTS_* variables."""
    from artifacts_server.server import process
    from artifacts_server.server.kernel.settings import load_settings

    with explained():
        settings = load_settings(**flags)
        process.serve(settings, lambda port: click.echo(_welcome(settings, port)))


def _welcome(settings: "Settings", port: int) -> str:
    from artifacts_server.common.listening import url_of

    url = url_of(settings.host, port)
    setup = []
    activate = Path(sys.prefix, "bin", "activate")
    if not shutil.which("artifacts") and activate.exists():
        setup.append(f". {shlex.quote(str(activate))}")
    if url != url_of(defaults.DEFAULT_HOST, defaults.DEFAULT_PORT):
        setup.append(f"export ARTIFACTS_URL={url}")
    if settings.admin_token:
        setup.append("# ARTIFACTS_ADMIN_TOKEN must be set there too.")
    elif settings.data != defaults.DEFAULT_DATA:
        setup.append(f"export ARTIFACTS_DATA={shlex.quote(str(settings.data.resolve()))}")
    commands = [
        *setup,
        "artifacts repo create demo/agent-ada",
        "TOKEN=$(artifacts token create demo/agent-ada --scope append --ttl 1h)",
        f'curl {url}/v1/namespaces/demo/repos/agent-ada/runs -H "Authorization: Bearer $TOKEN" \\',
        """  -d '{"code": "async () => 6 * 7", "status": "completed", "result": 42}'""",
        f'git -c http.extraHeader="Authorization: Bearer $TOKEN" clone {url}/git/demo/agent-ada.git',
        "git -C agent-ada log -p run.js",
    ]
    served = (
        f"a cluster, cached in {settings.data.resolve()},"
        if settings.database_url
        else settings.data.resolve()
    )
    site = f"{(settings.public_url or url).rstrip('/')}/ui"
    admin_token = (
        "ARTIFACTS_ADMIN_TOKEN" if settings.admin_token else settings.data.resolve() / ".state/admin-token"
    )
    paragraphs = [
        f"Serving {served} at {url}",
        "Next, in another terminal in this folder:",
        "\n".join(f"  {command}" for command in commands),
        f"To read the runs in a browser, open {site} and sign in. `echo $TOKEN` prints that token.\n"
        f"The admin token sees everything, and is in {admin_token}",
    ]
    if settings.admin_token and len(settings.admin_token.get_secret_value()) < GUESSABLE_CHARACTERS:
        paragraphs.append(
            "ARTIFACTS_ADMIN_TOKEN is short enough to guess. Make one with `openssl rand -hex 32`."
        )
    return "\n\n".join(paragraphs) + "\n"
