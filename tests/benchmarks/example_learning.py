"""A simulation of learning from verdicts, through a real server. No model writes anything here.

    python -m tests.benchmarks.example_learning [PLOT.svg]

A fifth of the examples are wrong, in a way that their programs do not show. A scripted agent copies the first
example that it is shown. Its run is right if that example is right and of the question's kind.
"""

import random
import sys
from pathlib import Path

import numpy as np

from artifacts_server.client import Client, examples_trailer
from artifacts_server.wire.vocabulary import RELATED_SCORE
from tests.benchmarks.example_quality import add_examples
from tests.benchmarks.support import running_server
from tests.support import questions
from tests.support.server import Namespace

SEEDS, RUNS, WINDOW = range(5), 600, 50
KINDS, EXAMPLES_OF_EACH = questions.DOMAINS["shop"], 5
ARMS = {"No verdicts": 0, "A fifth of the runs judged": 0.2, "Every run judged": 1}
COLOURS = ["#b3261e", "#b26a00", "#1b7f3b"]


def errors(server, seed, share_judged):
    """Whether each run was wrong. A seed gives every arm the same examples and questions."""
    chance, namespace = random.Random(seed), Namespace(server, f"seed-{seed}-judged-{share_judged:.2f}")
    kinds = [kind for kind in range(len(KINDS)) for _ in range(EXAMPLES_OF_EACH)]
    wrong = set(chance.sample(range(len(kinds)), len(kinds) // 5))
    rows = [
        {"task": str(number), "question": questions.fill(KINDS[kind], chance), "code": f"api.method{kind}()"}
        for number, kind in enumerate(kinds)
    ]
    add_examples(namespace.repo("teacher"), "shop", rows)
    found, agent = [], f"{namespace.name}/agent"
    with Client(server.url, server.admin) as client:
        for _ in range(RUNS):
            kind = chance.randrange(len(KINDS))
            question = questions.fill(KINDS[kind], chance)
            shown = client.search_examples(namespace.name, question, scope="shop", min_score=RELATED_SCORE)
            copied = int(shown[0].task) if shown else None
            found.append(copied is None or copied in wrong or kinds[copied] != kind)
            run = {"code": shown[0].code if shown else "guess()", "status": "completed"}
            receipt = client.record_run(agent, run | {"trailers": examples_trailer(shown)})
            if chance.random() < share_judged:
                client.judge_run(agent, receipt.sha, "wrong" if found[-1] else "right")
    return found


def plot(curves):
    def x(run):
        return round(60 + 560 * run / RUNS)

    def y(rate):
        return round(270 - 220 * rate / 0.3)

    parts = [
        '<rect width="640" height="320" fill="white"/>',
        '<text x="60" y="24" font-weight="bold">Simulation: the share of runs that are wrong</text>',
        '<text x="340" y="310" text-anchor="middle">Runs</text>',
        *(
            f'<path d="M60 {y(rate)}H620" stroke="#ddd"/><text x="20" y="{y(rate) + 4}">{rate:.0%}</text>'
            for rate in (0, 0.1, 0.2, 0.3)
        ),
        *(f'<text x="{x(run)}" y="290" text-anchor="middle">{run}</text>' for run in range(0, RUNS + 1, 100)),
    ]
    for number, ((name, rates), colour) in enumerate(zip(curves.items(), COLOURS, strict=True)):
        points = " ".join(f"{x((step + 0.5) * WINDOW)},{y(rate)}" for step, rate in enumerate(rates))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(
            f'<text x="{60 + 130 * number + 35 * number * number}" y="43" fill="{colour}">{name}</text>'
        )
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 320" style="font: 13px sans-serif">'
    return "\n".join([opening, *parts, "</svg>\n"])


def main(path="learning.svg"):
    curves = {}
    with running_server() as server:
        for name, share in ARMS.items():
            wrong = np.array([errors(server, seed, share) for seed in SEEDS])
            curves[name] = wrong.reshape(len(SEEDS), -1, WINDOW).mean(axis=(0, 2))
            print(f"{name:28}", *(f"{rate:4.0%}" for rate in curves[name]), flush=True)
    Path(path).write_text(plot(curves))
    print(f"Each figure is the error rate of {WINDOW} runs, over {len(SEEDS)} seeds. The plot is in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
