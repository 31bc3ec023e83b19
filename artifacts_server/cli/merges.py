from typing import TYPE_CHECKING, Any, BinaryIO

import click

from artifacts_server.cli.connection import with_client
from artifacts_server.cli.output import json_option, show_json, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client, MergeConflict


@click.command("merge")
@repo_argument
@click.argument("source", metavar="REF")
@click.option(
    "--from", "source_repo", metavar="REPO", help="The fork that has REF. [default: the repo itself]"
)
@click.option("--into", "target", metavar="BRANCH", help="[default: the default branch]")
@click.option("--strategy", type=click.Choice(["merge", "squash", "ff_only"]), help="[default: merge]")
@click.option("--message", "-m")
@click.option("--expected-head", metavar="ID", help="Only if the target is at this commit.")
@click.option(
    "--put", type=(str, click.File("rb")), multiple=True, metavar="PATH FILE", help="Resolve PATH with FILE."
)
@click.option(
    "--put-id", type=(str, str), multiple=True, metavar="PATH ID", help="Resolve PATH with one side's file."
)
@click.option("--delete", multiple=True, metavar="PATH", help="Resolve PATH by deleting it.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@json_option
@with_client
def merge(
    client: "Client",
    put: tuple[tuple[str, BinaryIO], ...],
    put_id: tuple[tuple[str, str], ...],
    delete: tuple[str, ...],
    as_json: bool,
    **fields: Any,
) -> None:
    """Merge REF into a branch. A conflict changes nothing, and --json gives each file with its markers."""
    from artifacts_server.client import MergeConflict

    resolutions: list[dict[str, Any]] = [
        *({"path": path, "delete": True} for path in delete),
        *({"path": path, "hash": oid} for path, oid in put_id),
        *({"path": path, "content": file.read()} for path, file in put),
    ]
    try:
        show_one(client.merge(resolutions=resolutions, **fields), as_json)
    except MergeConflict as failure:
        _show_conflicts(failure, as_json)
        advice = f"--put, --put-id or --delete for each path, and --expected-head {failure.target_hash}"
        raise click.ClickException(f"the merge has conflicts: run it again with {advice}") from None


def _show_conflicts(failure: "MergeConflict", as_json: bool) -> None:
    if as_json:
        ends = {"source_hash": failure.source_hash, "target_hash": failure.target_hash}
        show_json({"conflicts": [each.model_dump() for each in failure.conflicts], **ends})
    else:
        show_many(failure.conflicts, ["path", "ours", "theirs", "reason"], as_json)
