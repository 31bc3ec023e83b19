"""The commands that run the server and look after its data."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from artifacts_server.cli.output import explained, json_option, printable, show_json, show_many, show_one
from artifacts_server.common import defaults

if TYPE_CHECKING:
    from artifacts_server.server.kernel.settings import Settings

GUESSABLE_CHARACTERS = 16
T = TypeVar("T")

folder_type = click.Path(path_type=Path, file_okay=False)
data_option = click.option(
    "--data",
    type=folder_type,
    envvar="ARTIFACTS_DATA",
    default=defaults.DEFAULT_DATA,
    show_default=True,
    help="The data folder.",
)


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
    """Writes the server's greeting, with the commands to try next."""
    from artifacts_server.common.serving import url_of

    url = url_of(settings.host, port)
    setup = []
    activate = Path(sys.prefix, "bin", "activate")
    if not shutil.which("artifacts") and activate.exists():
        setup.append(f". {shlex.quote(str(activate))}")
    setup += defaults.exports(url, defaults.DEFAULT_DATA if settings.admin_token else settings.data)
    if settings.admin_token:
        setup.append("# ARTIFACTS_ADMIN_TOKEN must be set there too.")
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


def _with_progress(label: str, items: Sequence[T]) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    return track(items, label, console=Console(stderr=True), disable=not sys.stderr.isatty())


class _RepoPass:
    """A pass over many repos, with a progress bar, that reports those at fault."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._count = 0

    def track(self, items: Sequence[T]) -> Iterable[T]:
        self._count = len(items)
        return _with_progress("Repos", items)

    def report(self, faults: AsyncIterator[str], as_json: bool) -> None:
        async def gather() -> list[str]:
            return [fault async for fault in faults]

        with explained():
            found = asyncio.run(gather())
        if as_json:
            show_json({"repos": self._count, "faults": found})
        else:
            click.echo(printable("\n".join(found or [f"Repos {self._verb}: {self._count:,}"])))
        if found:
            raise click.ClickException(f"faults: {len(found):,}, in {self._count:,} repos")


@click.command()
@click.argument("folder", type=folder_type)
@data_option
@json_option
def backup(folder: Path, data: Path, as_json: bool) -> None:
    """Back up the data folder into FOLDER, or update a backup there. The server may be writing.

    With ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL, it backs up that cluster.
    """
    from artifacts_server.server.kernel.settings import load_settings
    from artifacts_server.server.maintenance.backups import back_up

    with explained():
        show_one(back_up(load_settings(data=data), folder), as_json)


@click.command()
@click.argument("folder", type=folder_type)
@data_option
@json_option
def restore(folder: Path, data: Path, as_json: bool) -> None:
    """Fill a new data folder from the backup in FOLDER.

    With ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL, it fills that cluster, which must be new.
    """
    from artifacts_server.server.kernel.settings import load_settings
    from artifacts_server.server.maintenance import backups

    with explained():
        if (settings := load_settings(data=data)).names_a_cluster:
            from artifacts_server.server.maintenance import migration

            show_one(migration.restore(settings, folder, partial(_with_progress, "Packs")), as_json)
        else:
            show_one(backups.restore(folder, data), as_json)


@click.command()
@data_option
@json_option
def check(data: Path, as_json: bool) -> None:
    """Verify the catalog, every object of every repo, and its list of runs. The server may be running.

    With ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL, it checks that cluster.
    """
    from artifacts_server.server.kernel.settings import load_settings
    from artifacts_server.server.maintenance.checking import faults

    with explained():
        settings = load_settings(data=data)
    repo_pass = _RepoPass("sound")
    repo_pass.report(faults(settings, repo_pass.track), as_json)


@click.command()
@data_option
@json_option
def repair(data: Path, as_json: bool) -> None:
    """List again the runs that a repo's history has and its catalog has lost. Stop the server first.

    With ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL, it repairs that cluster.
    """
    from artifacts_server.server.kernel.settings import load_settings
    from artifacts_server.server.maintenance.repair import repair

    with explained():
        done = asyncio.run(repair(load_settings(data=data), partial(_with_progress, "Repos")))
    if as_json:
        show_json(asdict(done))
    else:
        if done.mended:
            show_many(done.mended, ["repo", "restored", "removed"], as_json)
        click.echo(
            printable("\n".join([*done.faults, f"Repos mended: {len(done.mended):,} of {done.repos:,}"]))
        )
    if any(each["restored"] for each in done.mended):
        click.echo("The examples of the restored runs cannot come back: add them again.", err=True)
    if done.faults:
        raise click.ClickException(f"repos that could not be repaired: {len(done.faults):,}")


@click.command()
@click.argument("folder", type=folder_type)
@data_option
@json_option
def adopt(folder: Path, data: Path, as_json: bool) -> None:
    """Take in the bare repos at FOLDER/NAMESPACE/REPO.git, runs included, when their catalog is lost."""
    from artifacts_server.server.kernel.settings import load_settings
    from artifacts_server.server.maintenance import adoption

    with explained():
        settings = load_settings(data=data)
    repo_pass = _RepoPass("adopted")
    repo_pass.report(adoption.adopt(folder, settings, repo_pass.track), as_json)


@click.command()
@data_option
@json_option
def migrate(data: Path, as_json: bool) -> None:
    """Copy a stopped server's data into a new cluster.

    ARTIFACTS_DATABASE_URL and ARTIFACTS_BUCKET_URL name it.
    """
    with explained():
        from artifacts_server.server.kernel.settings import load_settings
        from artifacts_server.server.maintenance import migration

        show_one(migration.migrate(load_settings(data=data), partial(_with_progress, "Packs")), as_json)
