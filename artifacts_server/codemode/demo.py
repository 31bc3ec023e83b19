"""Two agents, the second of which learns from the first."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from artifacts_server.client import AsyncClient, examples_trailer, render_examples
from artifacts_server.codemode.agents import Agents
from artifacts_server.codemode.samples.lamps import lamps
from artifacts_server.codemode.settings import Model
from artifacts_server.codemode.values import AgentError
from artifacts_server.wire.vocabulary import RELATED_SCORE

NAMESPACE, SCOPE = "demo", "lamps"
QUESTIONS = {"ada": "How many lamps are flowing?", "bob": "How many red lamps are flowing?"}

_COUNT = """async () => {
  let count = 0, cursor;
  do {
    const page = await lamps.wall({ cursor });
    count += page.lamps.filter((lamp) => %s).length;
    cursor = page.nextCursor;
  } while (cursor);
  return count;
}"""
CANNED = {
    "ada": _COUNT % 'lamp.status === "flowing"',
    "bob": _COUNT % 'lamp.status === "flowing" && lamp.wax === "red"',
}

Say = Callable[[str], None]


async def play(folder: Path, url: str, token: str, model: Model | None, say: Say) -> None:
    """Runs the demo, with the model if there is one, and else with canned programs."""
    async with Agents(folder, NAMESPACE, [lamps], url=url, token=token, model=model) as agents:
        if model:
            await _ask_model(agents, model, say)
            return
        say("No model is set, so both programs are canned. The sandbox, the commits and the search are real.")
        async with await asyncio.to_thread(AsyncClient, url, token) as client:
            for name in QUESTIONS:
                await _run_canned(agents, client, name, say)


async def _run_canned(agents: Agents, client: AsyncClient, name: str, say: Say) -> None:
    question = QUESTIONS[name]
    say(f"\n== {name} is asked: {question}")
    shown = await client.search_examples(
        NAMESPACE, question, scope=SCOPE, exclude_task=name, min_score=RELATED_SCORE
    )
    say(f"{name} is shown this:\n\n{render_examples(shown)}" if shown else "There are no examples yet.")
    outcome = await agents.execute(name, CANNED[name], intent=question, trailers=examples_trailer(shown))
    [commit, *_] = await agents.flush(name)
    if outcome["status"] != "completed" or not commit["sha"]:
        raise AgentError(f"the run failed: {outcome.get('error') or commit['error']}", 502)
    say(f"{name}'s program made {len(outcome['calls'])} calls and returned {outcome['result']}.")
    say(f"It is now commit {commit['sha'][:12]}, and is offered as an example.")
    await client.add_example(agents.repo(name), commit["sha"], scope=SCOPE, task=name, question=question)


async def _ask_model(agents: Agents, model: Model, say: Say) -> None:
    replies: list[dict[str, Any]] = []
    for name, question in QUESTIONS.items():
        say(f"{name} asks {model.name}: {question}")
        replies.append(reply := await agents.ask(name, question, scope=SCOPE))
        if reply["error"]:
            raise AgentError(reply["error"], 502)
        for warning in reply["warnings"]:
            say(f"Warning: {warning}")
    rows: dict[str, list[Any]] = {
        "": list(QUESTIONS),
        "examples shown": [", ".join(each["examples"]) or "none" for each in replies],
        "answer": [" ".join((each["answer"] or "(none)").split())[:38] for each in replies],
        "the wall has": [67, 10],
        "steps": [each["steps"] for each in replies],
        "tokens": [sum(each["tokens"].values()) for each in replies],
    }
    say("\n" + "\n".join(f"{title:<16}{first!s:<40}{second}" for title, (first, second) in rows.items()))
