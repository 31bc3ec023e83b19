"""The command that connects a coding agent."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from artifacts_server.cli.connection import own_token, with_client
from artifacts_server.integrations.hooks.agents import AGENTS

if TYPE_CHECKING:
    from artifacts_server.client import Client


@click.command()
@click.argument("agent", type=click.Choice([*AGENTS]))
@click.argument("repo", metavar="NAMESPACE/REPO", required=False)
@click.option(
    "--scope", help="The pool of examples that it learns from and adds to. Without one, it is only recorded."
)
@click.option(
    "--settings",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Another file for the hooks, such as a project's .claude/settings.local.json. [default: the user's]",
)
@click.option("--remove", is_flag=True, help="Take the hooks out again.")
@with_client
def connect(
    client: "Client", agent: str, repo: str | None, scope: str | None, settings: Path | None, remove: bool
) -> None:
    """Give Claude Code, Codex or Gemini CLI a memory, by installing hooks beside your own."""
    file = settings or AGENTS[agent].settings_file()
    try:
        if remove:
            _remove(client, agent, file)
        elif repo:
            _install(client, agent, file, repo, scope, is_everywhere=not settings)
        else:
            raise click.UsageError("name the repo for its runs, as NAMESPACE/REPO")
    except OSError as problem:
        raise click.ClickException(f"cannot write {problem.filename}: {problem.strerror}") from None


def _install(
    client: "Client", agent: str, file: Path, repo: str, scope: str | None, is_everywhere: bool
) -> None:
    from artifacts_server.integrations.hooks import installing
    from artifacts_server.integrations.hooks.answering import SEARCH_SECONDS

    connection, expires_at = installing.install(client, own_token(client), agent, file, repo, scope)
    title, where = AGENTS[agent].title, " in every project" if is_everywhere else ""
    paragraphs = [
        f"Added hooks for {title} to {file}.",
        f"From now on, each turn{where} is recorded in {repo} at {client.url}: your prompts, "
        f"its answers, its "
        "tokens, and the arguments and results of its tools and subagents. "
        "That includes the files that it reads. "
        "The server hides the secrets that it recognises.",
        f"Answered questions become examples for all agents of the scope {scope}, "
        f"with their commands and edits. "
        f"Questions and errors are sent there to find examples, "
        f"and {title} waits at most {SEARCH_SECONDS} seconds for that."
        if scope
        else "It is shown no examples, since there is no --scope.",
        f"Its token is in {connection.token_file}"
        + (f", and expires on {expires_at:%Y-%m-%d at %H:%M} UTC" if expires_at else "")
        + f". Problems are logged in {connection.log_file}.",
        AGENTS[agent].next_step,
    ]
    click.echo("\n\n".join(paragraphs))


def _remove(client: "Client", agent: str, file: Path) -> None:
    from artifacts_server.integrations.hooks import installing

    connection = installing.connection_of(agent, file)
    if not installing.revoke_token(client, connection):
        click.echo(f"artifacts: could not revoke its token {connection.target.minted_token_id}", err=True)
    had_hooks = installing.remove(agent, file)
    click.echo(
        f"Removed the hooks from {file}. Its recorded runs stay."
        if had_hooks
        else f"{file} has none of our hooks."
    )
