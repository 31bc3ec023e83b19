import json
import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from artifacts_server.cli.connection import collect, place_argument, with_client
from artifacts_server.cli.output import json_option, printable, show_json, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.audit.files import Located
    from artifacts_server.client import Client
    from artifacts_server.wire.runs import RunReceipt

BATCH_RUNS = 200
BATCH_BYTES = 1 << 20


@click.group()
def run() -> None:
    """Agents' runs."""


@run.command("push")
@repo_argument
@click.argument("file", type=click.File("rb"))
@json_option
@with_client
def push_runs(client: "Client", repo: str, file: BinaryIO, as_json: bool) -> None:
    """Record the runs of a JSON or JSON Lines file, or of an Anthropic transcript. '-' is standard input."""
    from rich.console import Console
    from rich.progress import Progress

    from artifacts_server.audit.files import read_records

    records = read_records(file.read())
    if not records:
        raise click.ClickException("the file holds no runs")
    receipts: list[RunReceipt] = []
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Recording", total=len(records))
        for batch in _batches(records):
            receipts += _send(client, repo, batch, done=len(receipts))
            progress.advance(bar, len(batch))
    if as_json:
        show_json([receipt.model_dump() for receipt in receipts])
    else:
        hidden = sum(receipt.redacted for receipt in receipts)
        show_one({"runs": len(receipts), "secrets hidden": hidden, "last commit": receipts[-1].sha}, as_json)


def _batches(records: "list[Located]") -> "Iterator[list[Located]]":
    from artifacts_server.client import run_json

    batch: list[Located] = []
    size = 0
    for located in records:
        length = len(run_json.encode(located.record))
        if batch and (len(batch) == BATCH_RUNS or size + length > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(located)
        size += length
    yield batch


def _send(client: "Client", repo: str, batch: "list[Located]", done: int) -> "list[RunReceipt]":
    from artifacts_server.client import ApiError, ArtifactsError

    try:
        return client.record_runs(repo, [located.record for located in batch])
    except ArtifactsError as failure:
        status, pointer = (failure.status, failure.pointer) if isinstance(failure, ApiError) else (None, None)
        at_fault = re.match(r"/runs/(\d+)", pointer or "")
        if not at_fault and status in (400, 413) and len(batch) > 1:
            # Halving finds the run at fault, or gets the batch under the server's limit.
            first = _send(client, repo, batch[: len(batch) // 2], done)
            return first + _send(client, repo, batch[len(batch) // 2 :], done + len(first))
        where = (
            f"{batch[int(at_fault[1]) if at_fault else 0].where}: "
            if at_fault or status in (400, 413)
            else ""
        )
        cause = re.sub(r"^Invalid runs\.\d+\.", "Invalid ", str(failure))
        recorded = f"the first {done} runs were recorded" if done else "nothing was recorded"
        raise click.ClickException(f"{where}{cause} ({recorded})") from None


@run.command("log")
@place_argument
@click.option("--status", type=click.Choice(["completed", "error", "rejected", "rolled_back"]))
@click.option("--connector", help="Only runs that had or called this connector.")
@click.option("--search", help="Words that the intent, code, calls or result must all hold.")
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_client
def log_runs(client: "Client", limit: int, as_json: bool, **filters: Any) -> None:
    """List runs, newest first."""
    columns = (
        ["sha", "at", "status", "intent"]
        if "/" in filters["place"]
        else ["sha", "repo", "at", "status", "intent"]
    )
    show_many(collect(partial(client.list_runs, **filters), limit), columns, as_json)


@run.command("show")
@repo_argument
@click.argument("run", default="HEAD")
@json_option
@with_client
def show_run(client: "Client", repo: str, run: str, as_json: bool) -> None:
    """Show a run, named by execution id, ref or commit id. The default is the newest."""
    found = client.get_run(repo, run)
    if as_json:
        show_one(found, as_json)
        return
    show_one(found.model_dump(include={"sha", "execution_id", "status", "intent", "at"}), as_json)
    calls = "\n".join(json.dumps(call, ensure_ascii=False) for call in found.calls)
    result = json.dumps(found.result, indent=2, ensure_ascii=False)
    for title, text in (("Code", found.code), ("Calls", calls), ("Result", result)):
        click.secho(f"\n{title}", bold=True)
        click.echo(printable((text or "(none)").replace("\r\n", "\n").rstrip()))
