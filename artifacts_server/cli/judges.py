"""The `judge` command, which has a program or a model judge sessions, and `run judges`."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import click

from artifacts_server.cli.connection import HAS_SERVER, place_argument, timeout_option, with_client
from artifacts_server.cli.output import explained, json_option, printable, show_json, show_many
from artifacts_server.cli.sessions import read_session

if TYPE_CHECKING:
    from artifacts_server.audit.judges import Judge
    from artifacts_server.client import Client
    from artifacts_server.codemode.model_judge import ModelJudge

FAILURES_IN_A_ROW = 5
QUIET_SECONDS = 10
"""With --follow, a session that has no answer yet is judged once it has had no new run for so long."""
RETRY_SECONDS = 2


class _Session(NamedTuple):
    repo: str
    name: str | None
    execution_id: str
    """The id of its last run."""


@click.command("judge")
@place_argument
@click.option("--name", required=True, help="The judge's name, under which its record is kept.")
@click.option(
    "--command", help="A shell command that reads a session as JSON, and prints right, wrong or skip."
)
@click.option(
    "--model", is_flag=False, flag_value="", metavar="[NAME]", help="Ask a model. [default: ARTIFACTS_MODEL]"
)
@click.option("--max-usd", type=click.FloatRange(0), default=1, show_default=True, help="The model's cap.")
@click.option(
    "--max-tokens",
    type=click.IntRange(0),
    default=1_000_000,
    show_default=True,
    help="The model's other cap.",
)
@click.option("--limit", "-n", type=click.IntRange(min=1), help="The most sessions. [default: all]")
@timeout_option(60, "session")
@click.option("--follow", is_flag=True, help="Go on with new sessions as they arrive.")
@json_option
@with_client
def judge_sessions(
    client: "Client",
    place: str,
    name: str,
    command: str | None,
    model: str | None,
    max_usd: float,
    max_tokens: int,
    limit: int | None,
    timeout: float,
    follow: bool,
    as_json: bool,
) -> None:
    """Have a command or a model judge the sessions that it has not judged yet, newest first."""
    from artifacts_server.audit.judges import CapReached, ask_command

    if (command is None) == (model is None):
        raise click.UsageError("give one of --command and --model")
    namespace, counts = place.partition("/")[0], Counter(right=0, wrong=0, skipped=0, failed=0)
    with explained(), asyncio.Runner() as runner:
        paid = None if model is None else _model_judge(client, namespace, model, max_usd, max_tokens)
        judge: Judge = paid or partial(ask_command, command or "", timeout)
        sessions = _old_and_new(client, place, name) if follow else _unjudged(client, place, name)
        try:
            _judge_each(client, namespace, name, islice(sessions, limit), judge, runner, counts)
        except CapReached as cap:
            click.echo(f"artifacts: stopped, since {cap}. Run it again to go on.", err=True)
        finally:
            spent = {"tokens": paid.tokens, "cost_usd": round(paid.dollars, 6) or None} if paid else {}
            _report({**counts, **spent}, as_json)
            if paid:
                runner.run(paid.close())
    if counts["failed"]:
        sys.exit(1)


def _report(figures: dict[str, float | None], as_json: bool) -> None:
    if as_json:
        show_json(figures)
        return
    click.echo(
        "Right: {right:,}. Wrong: {wrong:,}. Skipped: {skipped:,}. Failed: {failed:,}.".format_map(figures)
    )
    if "tokens" in figures:
        cost = f", for about ${figures['cost_usd']:.4f}" if figures["cost_usd"] else ""
        click.echo(f"The model took {figures['tokens']:,} tokens{cost}.")


def _model_judge(
    client: "Client", namespace: str, name: str, max_usd: float, max_tokens: int
) -> "ModelJudge":
    if not HAS_SERVER:
        raise click.ClickException(
            "--model is not part of artifacts-client: install artifacts-server in its place"
        )
    from artifacts_server.codemode.model_judge import ModelJudge
    from artifacts_server.codemode.settings import AgentSettings
    from artifacts_server.server.features.runs.sql import prices

    model = AgentSettings.load(model=name or None).chosen_model()
    own = {each: prices.Price(**dict(price)) for each, price in client.get_prices(namespace).models.items()}
    if not (price := prices.of_model(model.name, own)):
        click.echo(
            printable(f"artifacts: {model.name} has no known price, so --max-tokens is its cap"), err=True
        )
    return ModelJudge(model, price.of if price else None, max_usd, max_tokens)


def _judge_each(
    client: "Client",
    namespace: str,
    name: str,
    sessions: Iterator[_Session],
    judge: "Judge",
    runner: asyncio.Runner,
    counts: Counter[str],
) -> None:
    from artifacts_server.audit.judges import JudgeFailed, case_of
    from artifacts_server.client import ApiError

    async def ask(session: _Session) -> str:
        repo = f"{namespace}/{session.repo}"
        verdict, note = await judge(case_of(read_session(client, repo, session.name, session.execution_id)))
        if verdict or note:
            give = client.judge_session if session.name else client.judge_run
            give(repo, session.name or session.execution_id, verdict, note=note, judge=name)
        return verdict or "skipped"

    in_a_row = 0
    for session in sessions:
        try:
            outcome = runner.run(ask(session))
        except (JudgeFailed, ApiError) as failure:
            outcome = "failed"
            click.echo(
                printable(f"{session.repo} {session.name or session.execution_id}: {failure}"), err=True
            )
        counts[outcome] += 1
        if (in_a_row := in_a_row + 1 if outcome == "failed" else 0) == FAILURES_IN_A_ROW:
            raise click.ClickException(f"stopped after {FAILURES_IN_A_ROW} failures in a row")


def _unjudged(client: "Client", place: str, name: str) -> Iterator[_Session]:
    page = client.list_sessions(place, limit=200)
    while True:
        yield from (
            _Session(each.repo, each.session, each.execution_id)
            for each in page.items
            if name not in each.judges
        )
        if not page.cursor:
            return
        page = client.list_sessions(place, limit=200, cursor=page.cursor)


def _old_and_new(client: "Client", place: str, name: str) -> Iterator[_Session]:
    """Yields the unjudged sessions, and then those that get a new run. It waits for a server that is away."""
    from artifacts_server.client import ApiError, Unreachable

    events = partial(client.list_events, place, type="run.recorded")
    cursor = next((each.id for each in events(direction="desc", limit=1).items), None)
    old = set()
    for session in _unjudged(client, place, name):
        old.add(session)
        yield session
    due: dict[_Session, tuple[float, _Session]] = {}
    while True:
        try:
            page = events(cursor=cursor, wait=1 if due else 30)
            for event in page.items:
                if found := _of_event(client, event.source.namespace, event.source.repo_name, event.payload):
                    session, wait = found
                    key = session._replace(execution_id="") if session.name else session
                    due[key] = time.monotonic() + wait, session
            cursor = page.cursor
        except (Unreachable, ApiError) as failure:
            if isinstance(failure, ApiError) and failure.status < 500 and failure.status != 429:
                raise
            time.sleep(RETRY_SECONDS)
            continue
        for key in [key for key, (at, _) in due.items() if at <= time.monotonic()]:
            if (ready := due.pop(key)[1]) not in old:
                yield ready


def _of_event(
    client: "Client", namespace: str, repo: str, payload: dict[str, str]
) -> tuple[_Session, float] | None:
    """Gives the session of a new run, and the seconds to wait for its next."""
    from artifacts_server.client import ApiError

    try:
        run = client.get_run(f"{namespace}/{repo}", payload["sha"])
    except ApiError as failure:
        if failure.status != 404:
            raise
        return None  # It was deleted meanwhile.
    wait = QUIET_SECONDS if run.session and run.answer is None else 0
    return None if run.status == "rolled_back" else (_Session(repo, run.session, run.execution_id), wait)


@click.command("judges")
@click.argument("namespace")
@json_option
@with_client
def list_judges(client: "Client", namespace: str, as_json: bool) -> None:
    """List the automatic judges, with their records against plain verdicts."""
    columns = ["name", "judged", "compared", "agreed", "passed_wrong", "failed_right"]
    show_many(client.list_judges(namespace), columns, as_json)
