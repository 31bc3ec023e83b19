"""Which distribution is installed. `artifacts-client` is `artifacts-server` without the server's packages."""

from importlib.util import find_spec

import click

HAS_SERVER = find_spec("artifacts_server.server") is not None
NAME = "artifacts-server" if HAS_SERVER else "artifacts-client"


def server_only(command: click.Command) -> click.Command:
    """Without the server, the command is left out of the help, and says what to install."""

    def refuse(**_arguments: object) -> None:
        raise click.ClickException(
            f"'{command.name}' is not part of artifacts-client: install artifacts-server in its place"
        )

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
