"""The commands that ask about many runs: log, stats and export."""

import csv
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import click

from artifacts_server.cli.connection import collect, place_argument, with_client
from artifacts_server.cli.output import json_option, printable, show_many, whole_or_nothing

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.run_queries import SessionSummary, StatsRow
    from artifacts_server.wire.runs import RunSummary

_FILTERS = (
    click.option("--since", help="A time in ISO 8601, or an age such as 30m, 24h or 7d."),
    click.option("--until", help="The same. A run at exactly that time is left out."),
    click.option("--status", type=click.Choice(["completed", "error", "rejected", "rolled_back"])),
    click.option("--session"),
    click.option("--model"),
    click.option("--label", multiple=True, metavar="KEY=VALUE", help="Give it again for each label."),
    click.option("--called", metavar="CONNECTOR[.METHOD]", help="Only runs that called this."),
    click.option("--failed-in", metavar="CONNECTOR[.METHOD]", help="Only runs in which such a call failed."),
    click.option("--connector", help="Only runs that had or called this connector."),
    click.option("--verdict", type=click.Choice(["right", "wrong", "none"])),
    click.option("--error", help="Only runs with this kind of error, as `stats --by error` names it."),
    click.option("--search", help="Words that the intent, context, code, calls or result must all hold."),
)
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


@click.command("log")
@place_argument
@with_filters
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_client
def log_runs(client: "Client", place: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List runs, newest first."""
    found = collect(partial(client.list_runs, place, **filters), limit)
    if as_json:
        show_many(found, [], as_json)
        return
    rows = [run.model_dump() | {"failure": _failure(run, filters["failed_in"])} for run in found]
    optional = [name for name in ("session", "verdict", "failure") if any(row[name] for row in rows)]
    show_many(
        rows, ["sha", *([] if "/" in place else ["repo"]), "at", "status", "intent", *optional], as_json
    )


def _failure(run: "RunSummary", asked_about: str | None) -> str | None:
    """Describes the failed call that was asked about, else the last one, else the run's own error."""
    named = {".".join(filter(None, [each.connector, each.method])): each for each in run.failures}
    asked = [name for name, each in named.items() if asked_about in (name, each.connector)]
    if not (names := asked or [*named]):
        return run.error
    error = named[names[-1]].error or run.error
    return f"{names[-1]}: {error}" if error else names[-1]


@click.command("stats")
@place_argument
@click.option(
    "--by",
    multiple=True,
    help="One or two of hour, day, repo, model, status, session, connector, method, error, memory and "
    "label:KEY, with a comma between.",
)
@with_filters
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@with_client
def run_stats(
    client: "Client", place: str, by: tuple[str, ...], as_json: bool, as_csv: bool, **filters: Any
) -> None:
    """Count sessions, runs, failures, verdicts, tokens, cost and duration."""
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    rows = client.run_stats(place, by=by, **filters)
    keys = [name.strip() for name in ",".join(by).split(",") if by]
    if as_json:
        show_many(rows, [], as_json)
    elif as_csv:
        _show_csv(keys, rows)
    elif rows:
        shown = [dict(zip(keys, row.key, strict=True)) | _readable(row, "session" in keys) for row in rows]
        show_many(shown, [*shown[0]], as_json)
        explain_costs(rows)
        if "error" in keys:
            click.echo("To list the runs of one: artifacts run log NAMESPACE --error 'ERROR'", err=True)
    else:
        click.echo("No runs match.", err=True)


def _readable(row: "StatsRow", is_by_session: bool) -> dict[str, str | None]:
    def share(part: int, whole: int) -> str | None:
        return f"{part / whole:.1%} ({part:,}/{whole:,})" if whole else None

    def milliseconds(value: float | None) -> str | None:
        return None if value is None else f"{value:,.0f}"

    return {
        **({"repo": row.repo} if is_by_session else {}),
        "sessions": f"{row.sessions:,}",
        "sessions right": share(row.sessions_right, row.sessions_right + row.sessions_wrong),
        "runs": f"{row.runs:,}",
        "failed": share(row.failed, row.runs),
        "failed calls": share(row.failed_calls, row.calls),
        "runs right": share(row.right, row.right + row.wrong),
        "tokens in": f"{row.input_tokens:,}",
        "tokens out": f"{row.output_tokens:,}",
        "cost usd": cost(row),
        "p50 ms": milliseconds(row.p50_ms),
        "p95 ms": milliseconds(row.p95_ms),
    }


def cost(row: "StatsRow | SessionSummary") -> str:
    if row.cost_usd is None:
        return "unknown"
    return f"{'~' * bool(row.estimated)}{row.cost_usd:,.4f}{'+' * bool(row.unpriced)}"


def explain_costs(rows: "Sequence[StatsRow | SessionSummary]") -> None:
    if any(row.estimated for row in rows):
        click.echo("A cost with ~ is an estimate, from tokens and prices.", err=True)
    if any(row.unpriced for row in rows):
        click.echo(
            "A cost that is unknown, or has a +, lacks runs whose model has no price: "
            "see `artifacts price set`.",
            err=True,
        )


def _show_csv(keys: list[str], rows: "list[StatsRow]") -> None:
    from artifacts_server.wire.run_queries import StatsRow

    figures = [name for name in StatsRow.model_fields if name not in ("key", "repo")]
    figures += ["repo"] * ("session" in keys)
    text = io.StringIO()
    # Quoted, a text stays one cell also where the spreadsheet splits at semicolons or tabs.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(text, lineterminator="\n").writerow([*map(_escape_cell, keys), *figures])
    writer.writerows([*map(_escape_cell, row.key), *(getattr(row, name) for name in figures)] for row in rows)
    click.echo(text.getvalue(), nl=False)


def _escape_cell(cell: str | None) -> str:
    """Escapes a cell, so that a spreadsheet does not take it for a formula."""
    text = printable(cell or "")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\n")) else text


@click.command("export")
@place_argument
@with_filters
@click.option(
    "--format",
    "layout",
    type=click.Choice(["runs", "chat", "tasks"]),
    default="runs",
    help="A line for each run, which can be pushed again; for each session, as messages for fine-tuning; "
    "or for each session that was judged right, as a task for `artifacts eval`.",
)
@click.option("--output", "-o", default="-", help="A file. [default: standard output]")
@with_client
def export_runs(client: "Client", place: str, layout: str, output: str, **filters: Any) -> None:
    """Write runs as JSON Lines, oldest first."""
    from artifacts_server.cli.conversations import Conversations

    with whole_or_nothing(output) as file:
        if layout == "runs":
            with _with_progress(
                client, place, filters, file, is_shown=not (output == "-" and sys.stdout.isatty())
            ) as counted:
                client.export_runs(place, counted, **filters)
            return
        # This filter applies to whole sessions, whichever of their steps the others leave out.
        verdict: Any = filters.pop("verdict") or ("right" if layout == "tasks" else None)
        only = collect(partial(client.list_sessions, place, verdict=verdict, **filters)) if verdict else None
        with Conversations() as conversations:
            with _with_progress(client, place, filters, conversations.file, is_shown=True) as counted:
                client.export_runs(place, counted, **filters)
            file.writelines(
                conversations.tasks(only, with_answers=verdict == "right")
                if layout == "tasks"
                else conversations.lines(only)
            )
    if any(value for name, value in filters.items() if name != "session"):
        click.echo("The filters choose runs, so a session lacks its steps that do not pass them.", err=True)
    if layout == "tasks":
        click.echo(f"Tasks: {conversations.task_count:,}", err=True)
        if count := conversations.without_question:
            click.echo(f"Sessions left out, since their question is missing or too long: {count:,}", err=True)
    elif count := conversations.without_question:
        click.echo(f"Sessions that have no question, and so no message from the user: {count:,}", err=True)


@contextmanager
def _with_progress(
    client: "Client", place: str, filters: dict[str, Any], file: BinaryIO, *, is_shown: bool
) -> Iterator[BinaryIO]:
    """Wraps `file`, so that the lines written to it advance a progress bar."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    if not (is_shown and sys.stderr.isatty()):
        yield file
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        bar = progress.add_task("Exporting", total=None)
        expected = client.run_stats(place, **filters)[0].runs

        class Counted(io.RawIOBase):
            lines = 0

            def write(self, block: Any) -> int:
                # Stats count an execution once, while an export also has its rollback and its copies.
                self.lines += block.count(b"\n")
                progress.update(bar, completed=self.lines, total=max(expected, self.lines))
                return file.write(block)

        yield cast(BinaryIO, Counted())
