"""From request to reply, for a run with 9 tool calls on a warm agent host.

python -m tests.benchmarks.agent_speed
"""

import time

from artifacts_server.codemode.demo import CANNED
from tests.benchmarks.support import percentile, running_server, scratch_folder
from tests.codemode.agents.test_sandboxes import PYTHON_COUNT
from tests.support.agent_host import Agent, Host

WARM_UP, RUNS = 20, 300


def main():
    with running_server() as server, scratch_folder() as folder:
        agent = Agent(Host(server, folder, "bench").start(), "ada")
        try:
            for language, code in (("js", CANNED["ada"]), ("python", PYTHON_COUNT)):
                times = []
                for _ in range(WARM_UP + RUNS):
                    started = time.perf_counter()
                    assert len(agent.run(code, language)["calls"]) == 9
                    times.append((time.perf_counter() - started) * 1000)
                p50, p95 = (percentile(times[WARM_UP:], share) for share in (0.5, 0.95))
                print(f"{language}: p50 {p50:.1f} ms, p95 {p95:.1f} ms")
        finally:
            agent.host.finish()


if __name__ == "__main__":
    main()
