import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from artifacts_server.cli import user_git
from artifacts_server.cli.failures import explained
from artifacts_server.cli.output import printable


@contextmanager
def _own_server(data: Path, token: str) -> Iterator[str]:
    """Yields its URL. Of the user's settings, it takes only those of the embedding model."""
    kept = ("ARTIFACTS_EMBEDDING_", "ARTIFACTS_MODEL_CACHE")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ARTIFACTS_") or name.startswith(kept)
    }
    environment |= {"ARTIFACTS_ADMIN_TOKEN": token, "ARTIFACTS_REQUEST_LOG": "false"}
    command = [sys.executable, "-P", "-m", "artifacts_server", "serve", "--data", str(data), "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            if not (greeting := server.stdout.readline()):
                raise click.ClickException("the demo's server did not start")
            yield greeting.split()[-1]
        finally:
            server.terminate()


@click.command()
def demo() -> None:
    """Watch one agent learn from another. It needs no model, key or running server."""
    with explained(), tempfile.TemporaryDirectory(prefix="artifacts-demo-") as scratch:
        from artifacts_server.codemode.demo import NAMESPACE, QUESTIONS, play
        from artifacts_server.codemode.settings import AgentSettings

        settings, folder, token = AgentSettings.load(), Path(scratch), secrets.token_hex(32)
        model = settings.chosen_model() if settings.model or settings.model_url else None
        click.echo(
            "Starting a server in a temporary folder. The first time, it downloads a 23 MB embedding model."
        )
        with _own_server(folder / "data", token) as url:
            asyncio.run(play(folder / "agents", url, token, model, lambda text: click.echo(printable(text))))
            for name in QUESTIONS:
                if (repo := f"agent-{name}") in _repos(url, token, NAMESPACE):
                    remote, copy = f"{url}/git/{NAMESPACE}/{repo}.git", str(folder / repo)
                    click.echo(f"\n$ git clone {remote}\n$ git -C {repo} log -p run.js\n")
                    user_git.run(
                        "clone", remote, copy, failure="git clone failed", env=user_git.bearing(token)
                    )
                    log = user_git.run(
                        "-C", copy, "log", "-p", "--no-color", "--", "run.js", failure="git log failed"
                    )
                    click.echo(printable(log))


def _repos(url: str, token: str, namespace: str) -> list[str]:
    """A model that never ran any code has left none."""
    from artifacts_server.client import Client

    with Client(url, token) as client:
        return [repo.name for repo in client.list_repos(namespace).items]
