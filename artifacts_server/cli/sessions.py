"""The commands about one run or one session: show, judge and review."""

import json
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import json_option, printable, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.runs import Run, Verdict

_FACTS = (
    "sha",
    "execution_id",
    "status",
    "intent",
    "at",
    "branch",
    "session",
    "model",
    "duration_ms",
    "verdict",
)


_repo_argument = click.argument("repo", metavar="NAMESPACE[/REPO]")


def _check_choice(repo: str, run: str | None, session: str | None) -> None:
    if run and session:
        raise click.UsageError("give a run or --session, not both")
    if not session and "/" not in repo:
        raise click.UsageError(f"name the repo as NAMESPACE/REPO, not '{repo}', or give --session")


def _fetch_run(client: "Client", repo: str, run: str | None) -> "Run":
    """Fetches the named run, or else the repo's newest, which may be on any branch."""
    newest = [] if run else client.list_runs(repo, limit=1).items
    return client.get_run(repo, run or (newest[0].sha if newest else "HEAD"))


@click.command("show")
@_repo_argument
@click.argument("run", required=False)
@click.option("--session", help="Show this session. NAMESPACE/* joins those of that name in every repo.")
@click.option("--alone", is_flag=True, help="Show the run without the rest of its session.")
@json_option
@with_client
def show_run(
    client: "Client", repo: str, run: str | None, session: str | None, alone: bool, as_json: bool
) -> None:
    """Show a run with its whole session, in order.

    RUN is an execution id, a ref or a commit id. The default is the newest. --json gives that run alone, or
    with --session a list. Either can be pushed again.
    """
    _check_choice(repo, run, session)
    if not session:
        found = _fetch_run(client, repo, run)
        if as_json:
            show_one(found, as_json)
            return
        if alone or not (session := found.session):
            _show_steps([found])
            return
    namespace, _, name = repo.partition("/")
    listed = collect(partial(client.list_runs, repo.removesuffix("/*"), session=session))
    if not listed:
        raise click.ClickException("Session not found")
    # A fork has its parent's runs too.
    firsts = {each.sha: each.repo for each in listed}
    if not name and len(having := sorted({*firsts.values()})) > 1:
        raise click.ClickException(
            f"{len(having):,} repos have a session of that name: {', '.join(having[:20])}. "
            f"Name one as {namespace}/REPO, or all as '{namespace}/*'"
        )
    steps = [client.get_run(f"{namespace}/{owner}", sha) for sha, owner in reversed(firsts.items())]
    if as_json:
        show_many(steps, [], as_json)
    else:
        _show_steps(steps)


def read_session(client: "Client", repo: str, session: str | None, execution_id: str) -> "list[Run]":
    """Fetches a session's runs in order. A run with no session is one of its own."""
    listed = collect(partial(client.list_runs, repo, session=session)) if session else []
    return [client.get_run(repo, name) for name in [each.sha for each in reversed(listed)] or [execution_id]]


def _show_steps(steps: "list[Run]") -> None:
    question = answer = None
    for number, step in enumerate(steps, 1):
        if step.question not in (None, question):
            _section("Answer", answer)
            _section("Question", question := step.question)
            answer = None
        if len(steps) > 1:
            click.secho(f"Step {number} of {len(steps)}, in {step.repo}", bold=True)
        show_one(_facts(step), False)
        click.echo()
        _section("Code", step.code or "(none)")
        _section("Calls", "\n".join(json.dumps(call, ensure_ascii=False) for call in step.calls) or "(none)")
        _section("Result", json.dumps(step.result, indent=2, ensure_ascii=False))
        answer = answer if step.answer is None else step.answer
    _section("Answer", answer)


def _facts(step: "Run") -> dict[str, Any]:
    dumped = step.model_dump(include=set(_FACTS))
    labels = [f"{key}={value}" for key, value in (step.labels or {}).items()]
    facts = {
        **{name: dumped[name] for name in _FACTS},
        "note": step.verdict_note,
        **(step.usage or {}),
        "labels": labels,
    }
    return {name: value for name, value in facts.items() if value not in (None, [])}


def _section(title: str, text: str | None) -> None:
    if text is not None:
        click.secho(title, bold=True)
        click.echo(printable(text.replace("\r\n", "\n").rstrip()) + "\n")


@click.command("judge")
@_repo_argument
@click.argument("run", required=False)
@click.option("--session", help="Judge each run of this session. NAMESPACE/* means those of every repo.")
@click.option("--right", is_flag=True)
@click.option("--wrong", is_flag=True)
@click.option("--clear", is_flag=True, help="Take back the verdict.")
@click.option("--note", help="Why.")
@json_option
@with_client
def judge_run(
    client: "Client",
    repo: str,
    run: str | None,
    session: str | None,
    note: str | None,
    as_json: bool,
    **said: bool,
) -> None:
    """Say that a run, or a whole session, was right or wrong.

    RUN is an execution id, a ref or a commit id. The default is the newest.
    """
    _check_choice(repo, run, session)
    if sum(said.values()) != 1:
        raise click.UsageError("say one of --right, --wrong and --clear")
    verdict: Verdict | None = "right" if said["right"] else "wrong" if said["wrong"] else None
    if session:
        show_one(client.judge_session(repo, session, verdict, note=note), as_json)
        return
    judged = client.judge_run(repo, run or _fetch_run(client, repo, None).sha, verdict, note=note)
    shown = {"sha", "execution_id", "intent", "verdict", "verdict_note", "judged_by", "judged_at"}
    show_one(judged.model_dump(include=None if as_json else shown), as_json)


@click.command("review")
@click.argument("namespace")
@click.option("--scope", help="Only this scope's examples.")
@click.option(
    "--limit", "-n", type=click.IntRange(1, 200), help="The most sessions. [default: until you quit]"
)
@click.option("--list", "only_list", is_flag=True, help="List the queue, and ask nothing.")
@json_option
@with_client
def review_sessions(
    client: "Client", namespace: str, scope: str | None, limit: int | None, only_list: bool, as_json: bool
) -> None:
    """Judge the sessions whose verdicts teach the memory most, one after the other."""
    from artifacts_server.wire.examples import REVIEWER

    if only_list or as_json:
        listed = client.list_reviews(namespace, scope=scope, limit=limit)
        show_many(listed, ["repo", "session", "execution_id", "question", "why"], as_json)
        return
    seen: set[tuple[str, str]] = set()
    judged = 0
    while len(seen) != limit:
        queue = client.list_reviews(namespace, scope=scope, limit=min(len(seen) - judged + 1, 200))
        if not (item := next((each for each in queue if (each.repo, each.execution_id) not in seen), None)):
            click.echo("Nothing more waits for a verdict.")
            break
        seen.add((item.repo, item.execution_id))
        repo = f"{namespace}/{item.repo}"
        steps = read_session(client, repo, item.session, item.execution_id)
        click.secho(printable(f"\n{repo}, {item.session or item.execution_id}"), bold=True)
        if not any(step.question for step in steps):
            _section("Question", item.question)
        _show_steps(steps)
        _section("Why this one", item.why)
        for name, said in item.skips.items():
            _section(printable(f"Skipped by {name}"), said)
        choice, note = _ask_for_verdict()
        if choice == "quit":
            break
        judge = client.judge_session if item.session else client.judge_run
        if choice != "skip":
            verdict: Verdict = "right" if choice == "right" else "wrong"
            judge(repo, item.session or item.execution_id, verdict, note=note)
            judged += 1
        elif note:
            judge(repo, item.session or item.execution_id, None, note=note, judge=REVIEWER)
    click.echo(f"Sessions judged: {judged:,}")


def _ask_for_verdict() -> tuple[str, str | None]:
    """Reads a choice or its first letter, and a note after it. The end of the input quits."""
    while True:
        click.echo("[r]ight, [w]rong, [s]kip or [q]uit, and then any note: ", nl=False)
        word, _, note = (sys.stdin.readline() or "quit").lstrip("\ufeff").strip().partition(" ")
        for choice in ("right", "wrong", "skip", "quit"):
            if word.lower().rstrip(":,") in (choice, choice[0]):
                return choice, note.strip() or None
