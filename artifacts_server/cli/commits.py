"""The commands that commit and merge."""

from typing import TYPE_CHECKING, Any, BinaryIO

import click

from artifacts_server.cli.connection import with_client
from artifacts_server.cli.output import json_option, show_bytes, show_json, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client, MergeConflict
    from artifacts_server.wire.content import Commit

Pairs = tuple[tuple[str, str], ...]


@click.group()
def commit() -> None:
    """Making and reading commits without a clone."""


def _row(found: "Commit") -> dict[str, str]:
    from artifacts_server.wire.base import commit_datetime

    at = commit_datetime(found.committed_at)
    subject = found.message.partition("\n")[0]
    return {
        "commit": found.hash,
        "at": f"{at:%Y-%m-%dT%H:%M:%SZ}",
        "author": found.author.name,
        "subject": subject,
    }


@commit.command("create")
@repo_argument
@click.option("--message", "-m", required=True)
@click.option(
    "--put", type=(str, click.File("rb")), multiple=True, metavar="PATH FILE", help="'-' is standard input."
)
@click.option(
    "--put-lfs",
    type=(str, click.File("rb")),
    multiple=True,
    metavar="PATH FILE",
    help="Upload FILE to Git LFS, and commit its pointer.",
)
@click.option("--delete", multiple=True, metavar="PATH")
@click.option("--move", type=(str, str), multiple=True, metavar="FROM TO")
@click.option("--copy", type=(str, str), multiple=True, metavar="FROM TO")
@click.option("--put-id", type=(str, str), multiple=True, metavar="PATH ID", help="A stored file or folder.")
@click.option(
    "--expect",
    type=(str, str),
    multiple=True,
    metavar="PATH ID",
    help="Only if a changed path is at ID, or 'none'.",
)
@click.option("--expected-head", metavar="ID", help="Only if the branch is at this commit.")
@click.option("--branch", help="[default: the default branch]")
@click.option("--base", metavar="REF", help="Where a new branch starts. [default: the default branch]")
@json_option
@with_client
def create_commit(
    client: "Client",
    put: tuple[tuple[str, BinaryIO], ...],
    put_lfs: tuple[tuple[str, BinaryIO], ...],
    delete: tuple[str, ...],
    move: Pairs,
    copy: Pairs,
    put_id: Pairs,
    expect: Pairs,
    as_json: bool,
    **fields: Any,
) -> None:
    """Commit changes, all or none: copies, moves, deletions, then puts. Each option may be repeated."""
    changes: list[dict[str, Any]] = [
        *({"path": to, "copy_from": source} for source, to in copy),
        *({"path": to, "move_from": source} for source, to in move),
        *({"path": path, "delete": True} for path in delete),
        *({"path": path, "hash": oid} for path, oid in put_id),
        *({"path": path, "content": file.read()} for path, file in put),
        *(
            {"path": path, "content": client.upload_lfs_object(fields["repo"], file).pointer}
            for path, file in put_lfs
        ),
    ]
    if not changes:
        raise click.UsageError("give at least one --put, --delete, --move, --copy, --put-id or --put-lfs")
    for path, oid in expect:
        if not (change := next((each for each in changes if each["path"] == path), None)):
            raise click.UsageError(f"--expect names {path}, which this commit does not change")
        change["expected"] = "0" * 40 if oid == "none" else oid
    created = client.create_commit(changes=changes, **fields)
    show_one(created if as_json else _row(created), as_json)


@commit.command("log")
@repo_argument
@click.argument("ref", default="HEAD")
@click.option("--path", help="Only the commits that changed this file or folder, also in merged branches.")
@click.option("--limit", "-n", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--offset", type=int)
@json_option
@with_client
def log_commits(client: "Client", as_json: bool, **fields: Any) -> None:
    """List commits along first parents, newest first."""
    found = client.read_log(**fields)
    if not found and fields["ref"] != "HEAD" and not fields["offset"] and not fields["path"]:
        raise click.ClickException(f"Ref not found: {fields['ref']}")
    show_many(found if as_json else [*map(_row, found)], ["commit", "at", "author", "subject"], as_json)


@commit.command("diff")
@repo_argument
@click.argument("refs", metavar="[[FROM] TO]", nargs=-1)
@click.option("--path", help="Only this file or folder.")
@click.option(
    "--source-repo", metavar="REPO", help="The fork that has TO. FROM is then the default branch by default."
)
@click.option("--merge-base", is_flag=True, help="Start from the merge base: show what TO has changed since.")
@click.option("--stat", is_flag=True, help="List the files instead.")
@json_option
@with_client
def diff_commits(
    client: "Client", repo: str, refs: tuple[str, ...], stat: bool, as_json: bool, **fields: Any
) -> None:
    """Show what changed between two refs, or in one commit: the newest, by default."""
    if len(refs) > 2:
        raise click.UsageError("give at most two refs")
    base, to = (None, None, *refs)[-2:]
    diff = client.read_diff(repo, base, to, patch=not stat, **fields)
    if as_json:
        show_one(diff, as_json)
    elif stat:
        show_many(diff.files, ["status", "additions", "deletions", "path"], as_json)
    else:
        show_bytes((diff.patch or "").encode())
        if diff.truncated:
            raise click.ClickException("the patch is too long and was cut short: give --path")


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
