"""Precision@3 of example search through a real server, beside BM25 and the embedding model alone.

    python -m tests.benchmarks.example_quality [QUESTIONS.jsonl ...]

A line has a `question` and its kind, as `template` or `group`. Those whose `split` is `asked` search.
Without splits each line searches all others, or each hard one where lines have a `level`. Lines with `code`,
a SQL query, are measured twice: with the same program in every run, and with the query inside the program.
"""

import json
import re
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall import model_process
from artifacts_server.server.kernel.settings import Settings
from tests.benchmarks.support import running_server
from tests.support import helpdesk, questions
from tests.support.server import Namespace, result

K = 3


class Precision(NamedTuple):
    of_all: float
    any_right: float
    asking: int


def add_examples(repo, scope, rows):
    for start in range(0, len(rows), 200):
        runs = [
            {
                "code": row.get("code", "1"),
                "status": "completed",
                "example": {"scope": scope, "task": row["task"], "question": row["question"]},
            }
            for row in rows[start : start + 200]
        ]
        result(repo.request("POST", "/runs/batch", json={"runs": runs}))


def search(namespace, scope, row, k=K):
    query = {"scope": scope, "question": row["question"], "exclude_task": row["task"], "k": k}
    return result(namespace.request("POST", "/examples/search", json=query))


def precision(rows, asking, nearest):
    """A question with fewer than K others of its template cannot score, and so does not ask."""
    template = {row["task"]: row["template"] for row in rows}
    sizes = Counter(template.values())
    asking = [row for row in asking if sizes[row["template"]] - (row["task"] in template) >= K]
    hits = [sum(template[task] == row["template"] for task in nearest(row)) for row in asking]
    return Precision(sum(hits) / (K * len(hits)), sum(map(bool, hits)) / len(hits), len(hits))


def by_bm25(rows, asking):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE q USING fts5 (question, task UNINDEXED)")
        db.executemany("INSERT INTO q VALUES (:question, :task)", rows)

        def nearest(row):
            words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", row["question"]))
            sql = "SELECT task FROM q WHERE q MATCH ? AND task != ? ORDER BY rank LIMIT ?"
            return [task for (task,) in db.execute(sql, (words, row["task"], K))]

        return precision(rows, asking, nearest)


@cache
def model():
    settings = Settings()
    return model_process.load(settings.embedding_model, str(settings.model_cache.expanduser()))


@cache
def embedded(question):
    return next(iter(model().embed([question])))


def by_model(rows, asking):
    vectors = np.array([embedded(row["question"]) for row in rows])

    def nearest(row):
        closest = [
            rows[position]["task"] for position in np.argsort(-vectors @ embedded(row["question"]))[: K + 1]
        ]
        return [task for task in closest if task != row["task"]][:K]

    return precision(rows, asking, nearest)


def measure(namespace, name, rows, asking):
    scope = re.sub(r"\W", "-", name)
    add_examples(namespace.repo(), scope, rows)
    ours = precision(rows, asking, lambda row: [each["task"] for each in search(namespace, scope, row)])
    figures = [ours.of_all, ours.any_right, by_bm25(rows, asking).of_all, by_model(rows, asking).of_all]
    print(f"| {name} | {ours.asking} | {' | '.join(f'{each:.3f}' for each in figures)} |", flush=True)


def sets_in(path):
    lines = [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    lines = [
        {"task": str(number), "template": line.get("group"), **line} for number, line in enumerate(lines)
    ]
    stored = [line for line in lines if line.get("split") != "asked"]
    asking = [
        line
        for line in lines
        if line.get("split", "asked") == "asked" and line.get("level", "hard") == "hard"
    ]
    yield path.stem, [row | {"code": "1"} for row in stored], asking
    if all("code" in row for row in stored):
        program = "async () => await db.query({{ sql: {} }})".format
        yield (
            f"{path.stem}, with programs",
            [row | {"code": program(json.dumps(row["code"]))} for row in stored],
            asking,
        )


def generated_sets():
    for domain in questions.DOMAINS:
        rows, kinds = questions.generate(domain), questions.DOMAINS[domain]
        yield domain, rows, rows
        with_programs = [row | {"code": f"api.method{kinds.index(row['template'])}()"} for row in rows]
        yield f"{domain}, with programs", with_programs, rows
        yield f"{domain}, reworded", rows, questions.reworded(domain)
    yield "help desk", helpdesk.rows(), helpdesk.rows()


def main(paths):
    print("| Questions | Asking | This search | One of 3 right | BM25 | Model alone |\n" + "|---" * 6 + "|")
    with running_server() as server:
        for each in [*(each for path in paths for each in sets_in(Path(path))), *generated_sets()]:
            measure(Namespace(server), *each)


if __name__ == "__main__":
    main(sys.argv[1:])
