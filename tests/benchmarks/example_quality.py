"""Precision@3 of example search through a real server, beside plain BM25.

    python -m tests.benchmarks.example_quality [QUESTIONS.jsonl ...]

A line has `task`, `question` and `template`. Where lines have a `level`, only the hard ones ask.
"""

import json
import re
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.benchmarks.support import running_server
from tests.support import questions
from tests.support.server import Namespace, result

K = 3


def add_examples(repo, scope, rows):
    for start in range(0, len(rows), 200):
        runs = [
            {"code": "1", "status": "completed", "example": {"scope": scope, **row}}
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
    hits = sum(template[task] == row["template"] for row in asking for task in nearest(row))
    return f"{hits / (K * len(asking)):.3f}", len(asking)


def measure(namespace, name, rows, asking):
    scope = re.sub(r"\W", "-", name)
    add_examples(namespace.repo(), scope, rows)
    ours, count = precision(rows, asking, lambda row: [e["task"] for e in search(namespace, scope, row)])
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE q USING fts5 (question, task UNINDEXED)")
        db.executemany("INSERT INTO q VALUES (:question, :task)", rows)

        def by_words(row):
            words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", row["question"]))
            sql = "SELECT task FROM q WHERE q MATCH ? AND task != ? ORDER BY rank LIMIT ?"
            return [task for (task,) in db.execute(sql, (words, row["task"], K))]

        print(f"| {name} | {count} | {ours} | {precision(rows, asking, by_words)[0]} |", flush=True)


def main(paths):
    print("| Questions | Asking | This search | BM25 |\n|---|---|---|---|")
    with running_server() as server:
        namespace = Namespace(server)
        for path in map(Path, paths):
            rows = [json.loads(line) for line in path.read_text().splitlines()]
            measure(namespace, path.parent.name, rows, [r for r in rows if r.get("level", "hard") == "hard"])
        for domain in questions.DOMAINS:
            rows = questions.generate(domain)
            measure(namespace, domain, rows, rows)
            measure(namespace, f"{domain}, reworded", rows, questions.reworded(domain))


if __name__ == "__main__":
    main(sys.argv[1:])
