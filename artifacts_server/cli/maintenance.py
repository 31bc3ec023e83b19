import asyncio
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from artifacts_server.cli.failures import explained
from artifacts_server.cli.output import json_option, printable, show_json, show_many, show_one
from artifacts_server.common import defaults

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


def _with_progress(label: str, items: Sequence[T]) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    return track(items, label, console=Console(stderr=True), disable=not sys.stderr.isatty())


class _Tour:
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
    tour = _Tour("sound")
    tour.report(faults(settings, tour.track), as_json)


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
    tour = _Tour("adopted")
    tour.report(adoption.adopt(folder, settings, tour.track), as_json)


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
