"""How long a coding agent waits for our hooks: python -m tests.benchmarks.hooks"""

import time

from tests.audit.test_trace_files import SESSION, saved
from tests.benchmarks import loop
from tests.benchmarks.example_quality import add_examples
from tests.benchmarks.support import percentile, running_server, scratch_folder
from tests.integrations.test_hooks import Home
from tests.support.server import Namespace

TURNS, EXAMPLES = 30, 1000
# A person takes at least this long between two turns, and the turn is recorded meanwhile.
PAUSE_SECONDS = 1.5


def main():
    tasks, times = (
        loop.tasks(EXAMPLES + TURNS),
        {"UserPromptSubmit": [], "PostToolUseFailure": [], "Stop": []},
    )
    with running_server() as server, scratch_folder() as folder:
        add_examples(repo := Namespace(server).repo(), "office", tasks[:EXAMPLES])
        (home := Home(folder, repo)).connect("--scope", "office")
        (transcript := folder / "session.jsonl").write_bytes(saved(SESSION[:12]))
        for task in tasks[EXAMPLES:]:
            given = {"prompt": task["question"], "error": "KeyError: 'x'", "transcript_path": str(transcript)}
            for event, own in times.items():
                started = time.perf_counter()
                home.hook(event, **given, session_id=task["task"])
                own.append((time.perf_counter() - started) * 1000)
            time.sleep(PAUSE_SECONDS)
    times["A turn with all three"] = [*map(sum, zip(*times.values(), strict=True))]
    print("| Hook | p50 | p95 |\n|---|---|---|")
    for event, own in times.items():
        print(f"| {event} | {percentile(own, 0.5):.0f} ms | {percentile(own, 0.95):.0f} ms |")


if __name__ == "__main__":
    main()
