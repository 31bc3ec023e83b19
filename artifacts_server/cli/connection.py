"""What the commands that talk to a server have in common."""

import logging
import sys
from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from artifacts_server.cli.output import printable

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.base import Page

HAS_SERVER = find_spec("artifacts_server.server") is not None
NAME = "artifacts-server" if HAS_SERVER else "artifacts-client"

T = TypeVar("T")
url_option = click.option("--url", help="The server. [default: ARTIFACTS_URL, or http://127.0.0.1:8418]")
data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="The data folder whose admin token is used when no token is set. [default: ./namespaces]",
)
place_argument = click.argument("place", metavar="NAMESPACE[/REPO]")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def timeout_option(default: int, unit: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Makes the option that limits how long a user's command may take for one `unit`."""
    return click.option(
        "--timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=default,
        show_default=True,
        help=f"The most seconds for one {unit}, with --command.",
    )


def require_server(name: str) -> None:
    if not HAS_SERVER:
        raise click.ClickException(
            f"'{name}' is not part of artifacts-client: install artifacts-server in its place"
        )


def server_only(command: click.Command) -> click.Command:
    """Returns the command, or without the server a hidden stand-in that says what to install."""

    def refuse(**_arguments: object) -> None:
        require_server(str(command.name))

    if HAS_SERVER:
        return command
    return click.Command(
        command.name,
        context_settings={"ignore_unknown_options": True},
        callback=refuse,
        params=[click.Argument(["rest"], nargs=-1)],
        add_help_option=False,
        hidden=True,
    )


class _ServerMessages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"artifacts: {printable(' '.join(record.getMessage().split()))}", err=True)


_SERVER_MESSAGES = _ServerMessages()


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --data, passes a client as the first argument, and prints the server's messages."""

    @url_option
    @data_option
    @wraps(command)
    def connected(url: str | None, data: Path | None, **arguments: Any) -> None:
        from artifacts_server.client import ArtifactsError, Client, credentials

        logging.getLogger("artifacts_server.client").addHandler(_SERVER_MESSAGES)
        try:
            with Client(url, credentials.default_source(url, data)) as client:
                command(client, **arguments)
        except ArtifactsError as failure:
            raise click.ClickException(str(failure)) from None

    return connected


def own_token(client: "Client") -> str:
    """Returns the token that the command's client uses, for handing to git."""
    from artifacts_server.client import credentials

    return credentials.default_source(client.url, click.get_current_context().params["data"])()


def collect(fetch: "Callable[..., Page[T]]", at_most: int | None = None, page_size: int = 200) -> list[T]:
    """Follows a list's cursors, and returns its items."""
    items: list[T] = []
    cursor = None
    while True:
        page = fetch(limit=min(page_size, at_most - len(items)) if at_most else page_size, cursor=cursor)
        items += page.items
        cursor = page.cursor
        if not cursor or len(items) == at_most:
            return items


def confirm(question: str, yes: bool) -> None:
    """Asks the user to confirm, unless `yes` is set or standard input is not a terminal."""
    if not yes and sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)


def read_secret(prompt: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True)).strip()
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()
