"""The commands that audit and replay runs."""

import asyncio
import json
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import explained, json_option, printable, show_one

if TYPE_CHECKING:
    from artifacts_server.audit.recordings import Recording
    from artifacts_server.client import Client
    from artifacts_server.codemode.differences import Replayed

SHOWN_CHARACTERS = 2000
MAX_STEPS = 1000
file_type = click.Path(exists=True, dir_okay=False, path_type=Path)


def _is_file(source: str) -> bool:
    looks_like_one = source == "-" or source.endswith((".json", ".jsonl")) or source.startswith(("/", "."))
    return looks_like_one or Path(source).is_file()


def _recordings(client: "Client", source: str, names: tuple[str, ...], limit: int) -> "list[Recording]":
    """Loads the named runs. With no names, it loads all of a file's, or the newest stored ones."""
    from artifacts_server.audit import recordings

    if _is_file(source):
        path = None if source == "-" else Path(source)
        found = recordings.from_file(path.read_bytes() if path else sys.stdin.buffer.read(), path)
        if missing := set(names) - {each.id for each in found}:
            raise click.ClickException(f"{source} holds no run {min(missing)}")
        return [each for each in found if each.id in names or not names]
    if names:
        return recordings.load([client.get_run(source, name) for name in names])
    listed, namespace = collect(partial(client.list_runs, source), limit), source.partition("/")[0]
    return recordings.load([client.get_run(f"{namespace}/{each.repo}", each.sha) for each in listed])


@click.command("audit")
@click.argument("source", metavar="NAMESPACE[/REPO]|FILE")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--catalog", "--tools", type=file_type, help="The tools, as MCP's tools/list gives them.")
@click.option("--assertions", type=file_type, help='JSON: {"called": [...], "never": [...]}.')
@click.option("--code-mode", is_flag=True, help="Also report the sessions that ran no code at all.")
@click.option(
    "--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True, help="The newest stored runs."
)
@json_option
@with_client
def audit_runs(
    client: "Client",
    source: str,
    runs: tuple[str, ...],
    catalog: Path | None,
    assertions: Path | None,
    code_mode: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Report direct, failed and forbidden calls, and results that break their schema. Exits 1 on any."""
    from artifacts_server.audit.checks import audit_recordings

    with explained():
        report = audit_recordings(_recordings(client, source, runs, limit), catalog, assertions, code_mode)
    if as_json:
        show_one(report, as_json)
    else:
        click.echo(printable(str(report)))
    if not report.ok:
        raise click.exceptions.Exit(1)


@click.command("replay")
@click.argument("source", metavar="NAMESPACE/REPO|FILE")
@click.argument("run", required=False)
@click.option("--code", type=click.File("rb"), help="An edited copy to run instead. '-' is standard input.")
@json_option
@with_client
def replay_run(client: "Client", source: str, run: str | None, code: Any, as_json: bool) -> None:
    """Run a run's code against its recorded results, and show the first difference. Exits 1 on one."""
    with explained():
        from artifacts_server.codemode.replay import replay
        from artifacts_server.codemode.settings import AgentSettings

        *earlier, last = _steps(client, source, run)
        try:
            edited = code.read().decode("utf-8-sig") if code else None
        except UnicodeDecodeError as problem:
            raise click.ClickException(f"{code.name} is not UTF-8: see byte {problem.start}") from None
        replayed = asyncio.run(replay(last, edited, AgentSettings.load().limits(), earlier))
    if as_json:
        show_one(replayed, as_json)
    else:
        click.echo(printable("\n".join(_replay_report(replayed))))
    if not replayed.same:
        raise click.exceptions.Exit(1)


def _steps(client: "Client", source: str, name: str | None) -> "list[Recording]":
    """Loads a run and the steps whose variables it needs, oldest first."""
    from artifacts_server.audit import recordings
    from artifacts_server.client import ApiError

    held = _recordings(client, source, (name,) if name and not _is_file(source) else (), 1)
    followed = {each.follows for each in held}
    found = [each for each in held if each.id == name] if name and _is_file(source) else held
    found = found if name else [each for each in found if each.id not in followed]
    if name and not found:
        raise click.ClickException(f"{source} holds no run {name}")
    if not found or (len(found) > 1 and not name):
        raise click.ClickException(f"{source} holds {len(held)} runs: name one by its execution id")
    by_id, steps = {each.id: each for each in held}, [found[-1]]
    while wanted := steps[0].follows:
        if len(steps) == MAX_STEPS:
            raise click.ClickException(f"the run follows more than the limit of {MAX_STEPS} steps")
        if wanted not in by_id and not _is_file(source):
            repo = f"{source.partition('/')[0]}/{steps[0].name.partition('@')[0]}"
            with suppress(ApiError):
                [by_id[wanted]] = recordings.load(client.get_run(repo, wanted))
        if wanted not in by_id:
            raise click.ClickException(
                f"the run needs the variables of {wanted}, which {source} does not hold"
            )
        steps.insert(0, by_id[wanted])
    return steps


def _replay_report(replayed: "Replayed") -> list[str]:
    counts = f"{replayed.run}: {replayed.matched_calls} of {replayed.recorded_calls} calls are the same"
    if not (difference := replayed.difference):
        return [f"{counts}, and so is the ending.", "That shows the run to be repeatable, not right."]
    where = "" if difference.seq is None else f"At call {difference.seq}, "
    lines = [
        f"{counts}.",
        f"{where or 'Then '}{difference.message}{f', at {difference.path}' if difference.path else ''}.",
    ]
    for title, value in (("recorded", difference.recorded), ("replayed", difference.replayed)):
        if value is not None:
            lines.append(f"  {title}: {json.dumps(value, ensure_ascii=False)[:SHOWN_CHARACTERS]}")
    return lines
