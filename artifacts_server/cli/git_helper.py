"""A git credential helper that mints a short token each time git asks."""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from artifacts_server.cli import local_import
from artifacts_server.cli.connection import own_token, with_client

if TYPE_CHECKING:
    from artifacts_server.client import Client

# A large push is several requests, and the last may begin long after the first.
TOKEN_SECONDS = 900


@click.group()
def git() -> None:
    """Using the server from plain git."""


@git.command()
@with_client
def setup(client: "Client") -> None:
    """Make git fetch its own tokens for this server, through your global git config."""
    from artifacts_server.client import credentials

    client.get_own_token()  # A bad token should fail now, and not inside git.
    data: Path = click.get_current_context().params["data"] or credentials.default_data()
    # -P: git runs helpers inside a work tree, whose files must not be importable.
    helper = [sys.executable, "-P", "-m", "artifacts_server", "git", "credential"]
    helper += ["--url", client.url, "--data", str(data.resolve())]
    section = f"credential.{client.url}"
    # The empty entry sets aside other helpers for this server, so that none of them stores a token.
    _configure("--replace-all", f"{section}.helper", "")
    _configure("--add", f"{section}.helper", "!" + shlex.join(helper))
    _configure("--replace-all", f"{section}.useHttpPath", "true")
    click.echo(f"Git now needs no token for {client.url}/git/NAMESPACE/REPO.git")


def _configure(*arguments: str) -> None:
    local_import.run("config", "--global", *arguments, failure="git config failed")


@git.command()
@click.argument("action")
@with_client
def credential(client: "Client", action: str) -> None:
    """The helper itself. Git calls it; `artifacts git setup` installs it."""
    lines = sys.stdin.buffer.read().decode("utf-8", "replace").splitlines()
    asked = {name: value for name, _, value in (line.partition("=") for line in lines)}
    url = f"{asked.get('protocol')}://{asked.get('host')}/{asked.get('path')}"
    repo = re.fullmatch(rf"{re.escape(client.url)}/git/([^/*]+/[^/*]+?)(\.git)?/?", url, re.IGNORECASE)
    if action != "get" or not repo:
        return
    if client.get_own_token().scope == "admin":
        token = client.create_token(repo[1], scope="write", ttl=TOKEN_SECONDS, create=True).plaintext
    else:  # A token that cannot mint is used as it is.
        token = own_token(client)
    click.echo(f"username=x\npassword={token}")
