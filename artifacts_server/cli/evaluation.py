"""The `eval` command, which runs tasks on the user's agent, or on a model with and without examples."""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.agents import ConnectorChoice, connector_options
from artifacts_server.cli.connection import data_option, timeout_option, url_option
from artifacts_server.cli.output import (
    explained,
    json_option,
    printable,
    show_json,
    show_many,
    whole_or_nothing,
)

if TYPE_CHECKING:
    from artifacts_server.audit.attempts import Attempt

file_type = partial(click.Path, dir_okay=False, path_type=Path)


@click.command("eval")
@click.argument("tasks_file", metavar="TASKS.jsonl", type=file_type(exists=True))
@click.option(
    "--command", help="Your own agent, as a shell command. It reads a question and prints an answer."
)
@timeout_option(600, "task")
@click.option("--fail-if-worse", is_flag=True, help="With --command, exit with 1 if any task is not right.")
@click.option(
    "--out",
    type=file_type(),
    help="Where trials are kept, and resumed from. [default: ./TASKS.results.jsonl]",
)
@click.option("--namespace", default="eval", show_default=True, help="Where the trials' repos go.")
@click.option("--language", type=click.Choice(["js", "python"]), default="js", show_default=True)
@click.option(
    "--steps", type=click.IntRange(1, 200), default=10, show_default=True, help="The most for one task."
)
@click.option("--concurrency", type=click.IntRange(1, 256), default=1, show_default=True)
@connector_options
@url_option
@data_option
@json_option
def evaluate(command: str | None, timeout: float, fail_if_worse: bool, **options: Any) -> None:
    """Run tasks on your own agent, or measure what examples gain on your model."""
    if options["out"] and options["out"].exists() and options["out"].samefile(options["tasks_file"]):
        raise click.UsageError("--out names the file of tasks, which it would replace")
    if command is None:
        if fail_if_worse:
            raise click.UsageError("--fail-if-worse needs --command")
        _compare_arms(**options)
        return
    with explained():
        from artifacts_server.audit import attempts
        from artifacts_server.audit.tasks import read_tasks

        tasks = read_tasks(options["tasks_file"])
        with whole_or_nothing(str(options["out"])) if options["out"] else nullcontext() as file:
            made = asyncio.run(
                attempts.attempt_all(command, tasks, options["concurrency"], timeout, _report_miss)
            )
            if file:
                file.writelines(each.model_dump_json().encode() + b"\n" for each in made)
    summary = attempts.summarize(made)
    (show_json if options["as_json"] else _show_share)(summary)
    if fail_if_worse and not summary["scored"]:
        raise click.ClickException("no task has an answer to score against, so the gate cannot pass")
    if fail_if_worse and summary["right"] < summary["scored"]:
        sys.exit(1)


def _report_miss(attempt: "Attempt") -> None:
    if attempt.right is False:
        cause = (
            attempt.error
            or f"it answered {(attempt.answer or '')[-200:]!r}, not {(attempt.expected or '')[:200]!r}"
        )
        click.echo(printable(f"{attempt.task_id}: {cause}"), err=True)


def _show_share(summary: dict[str, Any]) -> None:
    right, scored = summary["right"], summary["scored"]
    if scored:
        low, high = summary["interval"]
        click.echo(
            f"Right: {right:,} of {scored:,}, or {right / scored:.1%} (95% interval {low:.1%} to {high:.1%})."
        )
    if unscored := summary["tasks"] - scored:
        click.echo(f"Tasks with no answer to score against: {unscored:,}")


def _compare_arms(
    tasks_file: Path,
    out: Path | None,
    namespace: str,
    language: Any,
    steps: int,
    concurrency: int,
    url: str | None,
    data: Path | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Runs each task on the configured model, with and without examples."""
    with explained(), tempfile.TemporaryDirectory(prefix="artifacts-eval-") as folder:
        from rich.console import Console
        from rich.progress import Progress

        from artifacts_server.audit.tasks import read_tasks
        from artifacts_server.client import Client, credentials
        from artifacts_server.codemode import Agents, trials
        from artifacts_server.codemode.settings import AgentSettings

        tasks, model = read_tasks(tasks_file), AgentSettings.load().chosen_model()
        path = out or Path(f"{tasks_file.stem}.results.jsonl")
        choice = ConnectorChoice(**chosen)
        setup = trials.Setup(model=model.name, language=language, steps=steps, connectors=choice.sources())
        done = trials.read_trials(path, setup)
        token = credentials.default_source(url, data)
        with Client(url, token) as client:
            client.list_runs(namespace, limit=1)  # A bad namespace must fail before the model is paid.
        path.touch()

        async def run() -> None:
            async with AsyncExitStack() as opened:
                connectors = await choice.open(opened, leave_out=[tasks_file, path])
                agents = await opened.enter_async_context(
                    Agents(folder, namespace, connectors, url=url, token=token, model=model)
                )
                await trials.run_missing(
                    agents, tasks, done, setup, path, concurrency, partial(progress.advance, bar)
                )

        with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as progress:
            bar = progress.add_task("Trials", total=2 * len(tasks), completed=len(done))
            asyncio.run(run())
        (show_json if as_json else _show)(trials.compare_arms(tasks, done))


def _show(compared: dict[str, Any]) -> None:
    rows = []
    for name, measure in compared["measures"].items():
        form = ".1%" if name == "accuracy" else ",.0f" if name == "tokens" else ".1f"
        rows.append(
            {
                "per task": name,
                **{arm: format(measure[arm], form) for arm in ("baseline", "examples")},
                "difference": format(measure["difference"], f"+{form}"),
                "95% interval": " to ".join(format(end, f"+{form}") for end in measure["interval"] or ())
                or None,
            }
        )
    show_many(rows, list(rows[0]), as_json=False)
    click.echo(
        f"\nTasks: {compared['tasks']}, of which {compared['scored']} have an answer to score against."
    )
    if compared["scored"]:
        click.echo(
            f"Right only with examples: {compared['only_examples_right']}. "
            f"Right only without: {compared['only_baseline_right']}. McNemar p = {compared['mcnemar_p']:.2g}"
        )
