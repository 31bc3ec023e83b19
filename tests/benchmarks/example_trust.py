"""How often the first example is right and of the asker's kind, through a real server with default settings.

    python -m tests.benchmarks.example_trust [--seeds N] [--release COMMIT] RUNS.jsonl ...

A line is one run: `question`, its kind as `group`, `agent`, `code`, `log`, and whether it was `right`.
The lines whose `split` is `asked` only search. Each agent has a repo and a token, and a seed sets the order.
"""

import argparse
import json
import random
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import mean

from artifacts_server.wire.vocabulary import RELATED_SCORE
from tests.benchmarks.support import running_server
from tests.support.release import source_of
from tests.support.server import ROOT, Namespace, result

SCOPE = "tasks"
QUEUE_SHARE = 0.03
RANDOM_SHARES = (0.03, 0.1, 0.3, 1)


def offer(namespace, rows):
    """Records and offers each row as the run whose id is its number."""
    tokens = {
        agent: namespace.create(agent).mint("append", examples=[SCOPE])
        for agent in {row["agent"] for row in rows}
    }
    return {
        result(
            namespace.repo(row["agent"]).post_run(
                tokens[row["agent"]],
                id=str(number),
                updatedAt=1_700_000_000_000 + 1000 * number,
                language="python",
                model=row["agent"],
                example={"scope": SCOPE, "task": row["question"][:256], "question": row["question"]},
                **{name: row[name] for name in ("code", "log", "result", "answer") if name in row},
            ),
            201,
        )["example_id"]: row
        for number, row in enumerate(rows)
    }


def judge(namespace, rows, number, is_given=True):
    verdict = ("right" if rows[number]["right"] else "wrong") if is_given else None
    route = f"/runs/{number}/verdict"
    result(namespace.repo(rows[number]["agent"]).request("PUT", route, json={"verdict": verdict}))


def judge_as_the_queue_asks(namespace, rows, count):
    judged = []
    for _ in range(count):
        [first] = result(namespace.get("/review", scope=SCOPE, limit=1))
        judged.append(int(first["execution_id"]))
        judge(namespace, rows, judged[-1])
    return judged


def shares(namespace, by_id, asked):
    """The share of questions whose first example is good, and the share of shown examples that are wrong."""
    firsts, shown = [], []
    for question, group in asked.items():
        query = {"scope": SCOPE, "question": question, "min_score": RELATED_SCORE}
        found = [
            by_id[each["id"]] for each in result(namespace.request("POST", "/examples/search", json=query))
        ]
        firsts.append(bool(found) and found[0]["right"] and found[0]["group"] == group)
        shown += [not row["right"] for row in found]
    return mean(firsts), mean(shown or [0])


def arms(namespace, rows, asked, chance, has_queue):
    by_id = offer(namespace, rows)
    yield "No verdicts", shares(namespace, by_id, asked)
    if has_queue:
        judged = judge_as_the_queue_asks(namespace, rows, round(QUEUE_SHARE * len(rows)))
        yield f"{QUEUE_SHARE:.0%} judged, as the queue asks", shares(namespace, by_id, asked)
        for number in judged:
            judge(namespace, rows, number, is_given=False)
    order, done = chance.sample(range(len(rows)), len(rows)), 0
    for share in RANDOM_SHARES:
        for number in order[done : (done := round(share * len(rows)))]:
            judge(namespace, rows, number)
        yield f"{share:.0%} judged at random", shares(namespace, by_id, asked)


def measure(server, name, lines, seeds, has_queue):
    asked = {line["question"]: line["group"] for line in lines if line["split"] == "asked"}
    for attempts in ("all attempts", "one attempt"):
        figures = defaultdict(list)
        for seed in range(seeds):
            chance, rows = random.Random(seed), [line for line in lines if line["split"] != "asked"]
            chance.shuffle(rows)
            rows = rows if attempts == "all attempts" else [*{row["question"]: row for row in rows}.values()]
            namespace = Namespace(server, f"{name}-{attempts[:3]}-{seed}")
            for arm, measured in arms(namespace, rows, asked, chance, has_queue):
                figures[arm].append(measured)
        print(f"\n| {name}, {attempts} | First is good | Range | Shown and wrong |\n|---|---|---|---|")
        for arm, measured in figures.items():
            good, wrong = zip(*measured, strict=True)
            print(f"| {arm} | {mean(good):.2f} | {min(good):.2f} to {max(good):.2f} | {mean(wrong):.2f} |")
        if has_queue:
            print(result(namespace.get("/scopes"))[0]["calibration"], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--release", help="Measure this commit, without the review queue.")
    given = parser.parse_args()
    with (
        source_of(given.release) if given.release else nullcontext(ROOT) as source,
        running_server(source) as server,
    ):
        for path in given.paths:
            lines = [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
            if all("right" in line for line in lines):
                measure(server, path.stem, lines, given.seeds, not given.release)


if __name__ == "__main__":
    main()
