"""The `run` group, and its command that records the runs of a file."""

import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import click

from artifacts_server.cli.connection import with_client
from artifacts_server.cli.output import json_option, printable, show_json, show_one

if TYPE_CHECKING:
    from artifacts_server.audit.files import Located
    from artifacts_server.client import Client
    from artifacts_server.wire.runs import RunReceipt

BATCH_RUNS = 200
BATCH_BYTES = 1 << 20
# A batch that would have to wait this long may be larger than the whole rate.
MINUTE = 60


@click.group()
def run() -> None:
    """Agents' runs."""


@run.command("push")
@click.argument("repo", metavar="NAMESPACE[/REPO]")
@click.argument("file", type=click.File("rb"))
@click.option("--mix", is_flag=True, help="Put the runs of several exported repos into this one.")
@json_option
@with_client
def push_runs(client: "Client", repo: str, file: BinaryIO, mix: bool, as_json: bool) -> None:
    """Record the runs of a file: records, OTLP's JSON, a Claude Code session or an Anthropic transcript.

    '-' is standard input. Given only a namespace, an export's runs go to repos of the names that they had.
    """
    from rich.console import Console
    from rich.progress import Progress

    from artifacts_server.audit.files import read_records

    records = read_records(file.read())
    if not records:
        raise click.ClickException("the file holds no runs")
    by_repo = _by_repo(repo, records, mix)
    receipts: list[RunReceipt] = []
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Recording", total=len(records))
        for target, own in by_repo.items():
            for batch in _batches(own):
                receipts += _send(client, target, batch, done=len(receipts))
                progress.advance(bar, len(batch))
    if as_json:
        show_json([receipt.model_dump() for receipt in receipts])
    else:
        hidden = sum(receipt.redacted for receipt in receipts)
        show_one({"runs": len(receipts), "secrets hidden": hidden, "last commit": receipts[-1].sha}, as_json)


def _by_repo(place: str, records: "list[Located]", may_mix: bool) -> "dict[str, list[Located]]":
    """Decides which repo each record goes to."""
    by_name: dict[str, list[Located]] = {}
    for located in records:
        name = located.record.get("repo")
        by_name.setdefault(name if isinstance(name, str) else "", []).append(located)
    if "/" not in place:
        if unnamed := by_name.get(""):
            raise click.UsageError(f"{unnamed[0].where} names no repo, so give one as NAMESPACE/REPO")
        return {f"{place}/{name}": own for name, own in by_name.items()}
    if len(names := sorted(filter(None, by_name))) > 1 and not may_mix:
        raise click.ClickException(
            f"nothing was recorded: the file has the runs of {len(names):,} repos, such as "
            f"{printable(names[0])} and {printable(names[1])}. "
            "Give only a namespace to keep them apart, or add --mix"
        )
    return {place: records}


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
    """Records a batch. It waits out a rate limit, and splits the batch if that may help."""
    from artifacts_server.client import ApiError, ArtifactsError

    try:
        return client.record_runs(repo, [located.record for located in batch])
    except ArtifactsError as failure:
        status, pointer = (failure.status, failure.pointer) if isinstance(failure, ApiError) else (None, None)
        at_fault = re.match(r"/runs/(\d+)", pointer or "")
        is_over_rate = status == 429 and "writes_per_minute" in str(failure)
        wait = failure.retry_after if is_over_rate and isinstance(failure, ApiError) else None
        if wait and (wait < MINUTE or len(batch) == 1):
            click.echo(f"Waiting: {failure}", err=True)
            time.sleep(wait)
            return _send(client, repo, batch, done)
        if not at_fault and (status in (400, 413) or is_over_rate) and len(batch) > 1:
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
