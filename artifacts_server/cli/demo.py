"""The commands that show the server at work."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli import local_import
from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import explained, json_option, printable, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client
TOKEN_SECONDS = 3600


@contextmanager
def _own_server(data: Path, token: str) -> Iterator[str]:
    """Runs a server and yields its URL. Of the user's settings, it takes only the embedding model's."""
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
                if (repo := f"agent-{name}") in _repo_names(url, token, NAMESPACE):
                    remote, copy = f"{url}/git/{NAMESPACE}/{repo}.git", str(folder / repo)
                    click.echo(f"\n$ git clone {remote}\n$ git -C {repo} log -p run.js\n")
                    local_import.run(
                        "clone",
                        remote,
                        copy,
                        failure="git clone failed",
                        env=local_import.token_environment(token),
                    )
                    log = local_import.run(
                        "-C", copy, "log", "-p", "--no-color", "--", "run.js", failure="git log failed"
                    )
                    click.echo(printable(log))


def _repo_names(url: str, token: str, namespace: str) -> list[str]:
    """Lists the agents' repos. An agent whose model never ran any code has none."""
    from artifacts_server.client import Client

    with Client(url, token) as client:
        return [repo.name for repo in client.list_repos(namespace).items]


def _sample_record(agent: int, number: int) -> bytes:
    """Makes a record of about 3 KB, like a count over nine pages of a tool's results."""
    call = {"connector": "lamps", "method": "wall", "requiresApproval": False, "state": "applied"}
    log = [{"seq": seq, **call, "args": {"page": seq}, "result": secrets.token_hex(90)} for seq in range(9)]
    code = f"// Count the lamps\nasync () => count({{ agent: {agent}, run: {number} }})"
    return json.dumps({"code": code, "status": "completed", "log": log, "result": 67}).encode()


async def _send_all(
    base: str, token: str, agents: int, runs: int, concurrency: int
) -> tuple[list[float], Counter[str]]:
    """Records every agent's runs. Returns the sorted latencies, and the count of failures by cause."""
    # aiohttp is far lighter than the client's httpx, whose cost would hide the server's.
    import aiohttp

    latencies: list[float] = []
    failures: Counter[str] = Counter()
    waiting = iter(range(agents))

    async def work(session: aiohttp.ClientSession) -> None:
        for agent in waiting:
            for number in range(runs):
                body, started = _sample_record(agent, number), time.perf_counter()
                try:
                    async with session.post(f"{base}-{agent}/runs", data=body) as reply:
                        await reply.read()
                    cause = None if reply.status == 201 else f"status {reply.status}"
                except (aiohttp.ClientError, TimeoutError) as failure:
                    cause = type(failure).__name__
                if cause:
                    failures[cause] += 1
                else:
                    latencies.append(time.perf_counter() - started)

    headers, pool = {"Authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=pool) as session:
        await asyncio.gather(*(work(session) for _ in range(min(concurrency, agents))))
    return sorted(latencies), failures


@click.command()
@click.option("--agents", type=click.IntRange(1, 1_000_000), default=1000, show_default=True)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=200, show_default=True)
@click.option("--runs", type=click.IntRange(1, 10_000), default=1, show_default=True, help="For each agent.")
@click.option("--namespace", default="swarm", show_default=True)
@click.option("--keep", is_flag=True, help="Do not delete the agents' repos afterwards.")
@json_option
@with_client
def swarm(
    client: "Client", agents: int, concurrency: int, runs: int, namespace: str, keep: bool, as_json: bool
) -> None:
    """Measure your server: new agents each record a run, which creates their repo."""
    prefix = f"swarm-{secrets.token_hex(4)}"
    token = client.create_token(f"{namespace}/{prefix}-*", scope="append", ttl=TOKEN_SECONDS)
    base = f"{client.url}/v1/namespaces/{namespace}/repos/{prefix}"
    try:
        started = time.perf_counter()
        latencies, failures = asyncio.run(_send_all(base, token.plaintext, agents, runs, concurrency))
        seconds = time.perf_counter() - started
        figures: dict[str, Any] = {
            "commits": len(latencies),
            "errors": failures.total(),
            "seconds": round(seconds, 2),
            "commits_per_second": round(len(latencies) / seconds, 1),
        }
        for percent in (50, 95, 99) if latencies else ():
            figures[f"p{percent}_ms"] = round(latencies[len(latencies) * percent // 100] * 1000, 1)
        show_one(figures, as_json)
    finally:
        client.revoke_token(namespace, token.id)
        for repo in [] if keep else collect(partial(client.list_repos, namespace, search=prefix)):
            client.delete_repo(f"{namespace}/{repo.name}")
    if failures:
        raise click.ClickException(
            ", ".join(f"{count} failed with {cause}" for cause, count in failures.items())
        )
