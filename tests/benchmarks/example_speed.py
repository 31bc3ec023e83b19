"""Search latency over HTTP in one large scope, and recall against exact search.

python -m tests.benchmarks.example_speed [EXAMPLES]
"""

import random
import sys
import time

from artifacts_server.server.features.examples.recall.masking import mask
from tests.benchmarks.example_quality import add_examples, search
from tests.benchmarks.support import percentile, recall_processes, running_server, wait_for_quiet
from tests.support import questions
from tests.support.server import Namespace

QUERIES = 500
K = 10


def distinct_questions(count):
    """No two share a shape, and so a vector: the worst case for the index."""
    chance, templates = random.Random(0), [t for domain in questions.DOMAINS.values() for t in domain]
    found = {}
    while len(found) < count:
        kinds = chance.sample(range(len(templates)), 2)
        question = " Then: ".join(questions.fill(templates[kind], chance) for kind in kinds)
        found.setdefault(mask(question).shape, {"question": question, "code": "a{}(); b{}()".format(*kinds)})
    return [{"task": str(number), **row} for number, row in enumerate(found.values())]


def timed_searches(server, queries, label):
    namespace = Namespace(server)
    started = time.perf_counter()
    search(namespace, "large", queries[0])
    loaded = time.perf_counter()
    wait_for_quiet(server)
    print(f"{label}: first search {loaded - started:.1f} s, quiet {time.perf_counter() - loaded:.0f} s later")
    answers, times = [], []
    for query in queries:
        started = time.perf_counter()
        answers.append(search(namespace, "large", query, K))
        times.append((time.perf_counter() - started) * 1000)
    memory = sum(each.memory_info().rss for each in recall_processes(server)) >> 20
    print(f"{label}: p50 {percentile(times, 0.5):.1f} ms, p95 {percentile(times, 0.95):.1f} ms, {memory} MiB")
    return answers


def main(count=100_000):
    rows = distinct_questions(count + QUERIES)
    with running_server() as server:
        started = time.perf_counter()
        add_examples(Namespace(server).repo(), "large", rows[:count])
        print(f"added {count / (time.perf_counter() - started):.0f} examples a second", flush=True)
        approximate = timed_searches(server, rows[count:], "default")
        server.restart(graph_after_shapes=10 * count)
        exact = timed_searches(server, rows[count:], "exact")
    shared = sum(
        len({each["id"] for each in ours} & {each["id"] for each in best})
        for ours, best in zip(approximate, exact, strict=True)
    )
    print(f"recall@{K} {shared / (K * QUERIES):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
