"""How many tasks a real model gets right with our prompt, through a real server with default settings.

    python -m tests.benchmarks.model_gain [--serve MODEL.gguf --with PYTHON] [--replies FILE]

It asks the model of ARTIFACTS_MODEL_URL and ARTIFACTS_MODEL, or one that it serves with llama-cpp-python.
The model's program is parsed and never run. It is right if it makes the one right call.
"""

import argparse
import ast
import asyncio
import hashlib
import json
import os
import random
import re
import subprocess
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import httpx2

from artifacts_server.client import Client, render_examples
from artifacts_server.codemode.model_apis import Chat
from artifacts_server.codemode.settings import AgentSettings, Model
from artifacts_server.common.intervals import wilson
from tests.benchmarks import office
from tests.benchmarks.example_trust import QUEUE_SHARE, SCOPE, judge, judge_as_the_queue_asks, offer
from tests.benchmarks.support import running_server
from tests.support.ports import free_port
from tests.support.server import Namespace, wait_until

SYSTEM = (
    "You work in an office, and do each task by writing one line of Python that calls one of these tools. "
    f"Reply with the code alone.\n\n{office.TOOLS}"
)
PARAMETERS = {name: listed.split(", ") for name, listed in re.findall(r"(.+)\((.+)\)", office.TOOLS)}
WORDINGS = {
    "ours": str,
    "without the evidence": lambda text: re.sub(r"It is an estimated .*\n\n", "", text),
    "without any advice": lambda text: re.sub(
        r"(?m)^(It is an estimated|Other agents wrote) .*\n\n", "", text
    ),
}


def calls_in(reply):
    """Finds the calls of tools in a reply, each as a run's log has it."""
    found = []
    for text in re.findall(rf"(?:{'|'.join(map(re.escape, PARAMETERS))})\(.*\)", reply):
        with suppress(SyntaxError, ValueError, AttributeError):
            call = ast.parse(text, mode="eval").body
            name = ast.unparse(call.func)
            given = dict(zip(PARAMETERS[name], call.args, strict=False)) | {
                each.arg: each.value for each in call.keywords
            }
            connector, method = name.split(".")
            args = {key: ast.literal_eval(value) for key, value in given.items()}
            if (entry := {"connector": connector, "method": method, "args": args}) not in found:
                found.append(entry)
    return found


@contextmanager
def served(python, file):
    port = free_port()
    options = (
        f"--host 127.0.0.1 --port {port} --n_ctx 4096 --n_threads {os.cpu_count()} --logits_all false".split()
    )
    command = [python, "-m", "llama_cpp.server", "--model", file, *options]

    def answers():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False).is_success

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(answers, 120)
            yield Model(
                f"http://127.0.0.1:{port}/v1", Path(file).stem, body={"temperature": 0, "max_tokens": 80}
            )
        finally:
            process.kill()


class Asking:
    """Asks the model once for each prompt, and keeps the replies in a file so that a run can go on."""

    def __init__(self, model, file):
        self._model, self._file = replace(model, body={"tools": None, **model.body}), file
        self._replies = dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}

    def is_right(self, task, examples):
        said = f"{examples}\n## Your task\n\n{task.question}".lstrip()
        key = hashlib.sha256(f"{self._model.name} {SYSTEM} {said}".encode()).hexdigest()
        if key not in self._replies:
            self._replies[key] = asyncio.run(self._ask(said))
            with self._file.open("a") as file:
                print(json.dumps([key, self._replies[key]]), file=file)
        return calls_in(self._replies[key]) == calls_in(task.kind.right)

    async def _ask(self, said):
        chat = Chat(self._model)
        try:
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": said}]
            return (await chat.next(messages, [], 0)).text
        finally:
            await chat.close()


def searches(tasks, rows, most):
    """Gives each arm's examples for each task."""
    with running_server() as server, Client(server.url, server.admin) as client:
        namespace = Namespace(server)

        def found():
            return [
                client.search_examples(namespace.name, each.question, scope=SCOPE, k=most) for each in tasks
            ]

        offer(namespace, [row | {"log": calls_in(row["code"])} for row in rows])
        arms = {"No memory": [[] for _ in tasks], "No verdicts": found()}
        judged = judge_as_the_queue_asks(namespace, rows, round(QUEUE_SHARE * len(rows)))
        arms[f"{len(judged)} verdicts, as the queue asks"] = found()
        for number in range(len(rows)):
            judge(namespace, rows, number)
        return arms | {f"All {len(rows)} judged": found()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", help="A GGUF file.")
    parser.add_argument(
        "--with", dest="python", default="python3", help="A Python that has llama-cpp-python."
    )
    parser.add_argument("--replies", type=Path, default=Path(".tools/replies.jsonl"))
    parser.add_argument("--tasks", type=int, default=4, help="How many of each kind.")
    parser.add_argument("--examples", type=int, nargs="+", default=[3], help="How many to show.")
    parser.add_argument("--wording", choices=WORDINGS, nargs="+", default=["ours"])
    parser.add_argument("--arms", type=int, nargs="+", default=range(4), help="Their numbers, from 0.")
    given, chance = parser.parse_args(), random.Random(0)
    tasks = office.tasks(chance, given.tasks)
    arms = [*searches(tasks, office.past_runs(chance, tasks), max(given.examples)).items()]
    with (
        served(given.python, given.serve)
        if given.serve
        else nullcontext(AgentSettings.load().chosen_model()) as model
    ):
        asking = Asking(model, given.replies)
        print(
            f"| {model.name} | Examples | Wording | Right of {len(tasks)} | 95% interval |\n"
            + "|---" * 5
            + "|"
        )
        for wording, count, number in product(given.wording, given.examples, given.arms):
            arm, found = arms[number]
            prompts = [WORDINGS[wording](render_examples(each[:count])) for each in found]
            right = sum(map(asking.is_right, tasks, prompts))
            low, high = wilson(right, len(tasks))
            print(f"| {arm} | {count} | {wording} | {right} | {low:.0%} to {high:.0%} |", flush=True)


if __name__ == "__main__":
    main()
