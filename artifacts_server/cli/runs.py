"""The `run` group, and its command that records the runs of files."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from artifacts_server.cli.connection import with_client
from artifacts_server.cli.output import json_option, printable, show_json, show_one

if TYPE_CHECKING:
    from artifacts_server.audit.files import Located
    from artifacts_server.client import Client
    from artifacts_server.traces.session_files.formats import Sessions
    from artifacts_server.traces.session_files.openai_messages import Branches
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
@click.argument(
    "file",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
@click.option("--scope", help="Offer each new question that is answered as an example in this scope.")
@click.option("--mix", is_flag=True, help="Put the runs of several exported repos into this one.")
@json_option
@with_client
def push_runs(
    client: "Client", repo: str, file: tuple[Path, ...], scope: str | None, mix: bool, as_json: bool
) -> None:
    """Record the runs of files and folders. Pushing again adds only what is new.

    It reads run records, the sessions of Claude Code, Codex and Gemini CLI, OpenAI's chat messages,
    Anthropic's transcripts, and OTLP's JSON. '-' is standard input. Given only a namespace, an export's runs
    go to repos of the names that they had.
    """
    from rich.console import Console
    from rich.progress import Progress

    receipts: list[RunReceipt] = []
    has_sessions = False
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Recording", total=None)
        for found in _contents(file, receipts):
            is_session = not isinstance(found, list)
            records = found if isinstance(found, list) else _new_runs(client, repo, found, scope)
            has_sessions |= is_session and bool(found[0])
            if scope and records and not is_session:
                _say("--scope applies only to sessions. A run record is offered by its own `example`")
            for target, own in _by_repo(repo, records, mix).items() if records else ():
                for batch in _batches(own):
                    receipts += _send(client, target, batch, done=len(receipts), skips_clashes=is_session)
                    progress.update(bar, advance=len(batch), description=f"Recorded {len(receipts):,}")
    if not receipts and not has_sessions:
        raise click.ClickException(
            "the file holds no runs" if len(file) == 1 and not file[0].is_dir() else "the files hold no runs"
        )
    if as_json:
        show_json([receipt.model_dump() for receipt in receipts])
    elif receipts:
        hidden = sum(receipt.redacted for receipt in receipts)
        show_one({"runs": len(receipts), "secrets hidden": hidden, "last commit": receipts[-1].sha}, as_json)
    else:
        click.echo("Nothing is new." + (" Only new questions are offered." if scope else ""))


def _say(note: str) -> None:
    click.echo(f"artifacts: {printable(note)}", err=True)


def _contents(
    paths: Sequence[Path], receipts: "Sequence[RunReceipt]"
) -> "Iterator[Sessions | list[Located]]":
    """Reads each file once. One that was only found in a folder is skipped if it cannot be read."""
    from artifacts_server.audit import files
    from artifacts_server.client import ArtifactsError

    done: set[Path] = set()
    branches: Branches = {}
    for given in paths:
        inside = (
            [each for each in given.rglob("*.json*") if each.suffix in (".json", ".jsonl") and each.is_file()]
            if given.is_dir()
            else [given]
        )
        # A session comes before its subagents, which lie deeper or are younger, and before its forks.
        for path in sorted(inside, key=lambda each: (len(each.parts), each.name.startswith("agent-"), each)):
            if path.resolve() in done or (path != given and path.name.endswith(".meta.json")):
                continue
            try:
                found = (
                    files.read(sys.stdin.buffer.read(), None, branches)
                    if str(path) == "-"
                    else files.read(path.read_bytes(), path, branches)
                )
            except (ArtifactsError, OSError) as failure:
                if path != given:
                    _say(f"skipped {path}: {failure}")
                    continue
                named = f"{path}: " if len(paths) > 1 or isinstance(failure, files.NotSupported) else ""
                recorded = f" (the first {len(receipts)} runs were recorded)" if receipts else ""
                raise click.ClickException(f"{named}{failure}{recorded}") from None
            done |= {path.resolve()} if isinstance(found, list) else found.files
            yield found


def _new_runs(client: "Client", repo: str, sessions: "Sessions", scope: str | None) -> "list[Located]":
    """Makes the runs of what the repo does not yet have of some sessions."""
    from artifacts_server.audit import files
    from artifacts_server.client import ApiError
    from artifacts_server.traces.session_files import turns

    def recorded(execution_id: str) -> str | None:
        try:
            return client.get_run(repo, execution_id).trailers.get(turns.HOLDS_TRAILER.lower(), "")
        except ApiError as refusal:
            if refusal.status != 404:
                raise
        return None

    if "/" not in repo:
        raise click.UsageError("a session names no repo, so give one as NAMESPACE/REPO")
    for note in sessions.notes:
        _say(note)
    if waiting := sum(turn.waiting_calls for turn in sessions.latest_turns):
        _say(f"calls that have no result yet, and are left for a later push: {waiting:,}")
    return files.of_sessions(turns.all_new_records(sessions.turns, recorded, scope))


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


def _send(
    client: "Client", repo: str, batch: "list[Located]", done: int, skips_clashes: bool
) -> "list[RunReceipt]":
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
            return _send(client, repo, batch, done, skips_clashes)
        if (
            skips_clashes and status == 409 and (at_fault or len(batch) == 1)
        ):  # A purged run must not bar the rest.
            place = int(at_fault[1]) if at_fault else 0
            _say(f"skipped {batch[place].where}: {failure}")
            rest = batch[:place] + batch[place + 1 :]
            halves = (rest[: len(rest) // 2], rest[len(rest) // 2 :])
            return [
                each for half in halves if half for each in _send(client, repo, half, done, skips_clashes)
            ]
        if not at_fault and (status in (400, 413) or is_over_rate) and len(batch) > 1:
            # Halving finds the run at fault, or gets the batch under the server's limit.
            first = _send(client, repo, batch[: len(batch) // 2], done, skips_clashes)
            return first + _send(client, repo, batch[len(batch) // 2 :], done + len(first), skips_clashes)
        where = (
            f"{batch[int(at_fault[1]) if at_fault else 0].where}: "
            if at_fault or status in (400, 413)
            else ""
        )
        cause = re.sub(r"^Invalid runs\.\d+\.", "Invalid ", str(failure))
        recorded = f"the first {done} runs were recorded" if done else "nothing was recorded"
        raise click.ClickException(f"{where}{cause} ({recorded})") from None
