"""Renaming 300 files by their content in one run, from an MCP client's call to its reply."""

import statistics
import time

from tests.benchmarks.support import running_server
from tests.support.mcp_client import over_stdio
from tests.support.server import Namespace, result

FILES, ROUNDS = 300, 21
PROGRAM = """async () => {
  for (const file of await ls("/%s/inbox")) {
    const { customer, number } = await readJson(file.path);
    await mv(file.path, `/%s/invoices/${customer}/${number}.json`);
  }
}"""


def main():
    with running_server() as server:
        namespace, seconds = Namespace(server), []
        with over_stdio(namespace, server.log.parent) as session:
            for name in map("round{}".format, range(ROUNDS)):
                text = '{"customer": "c%d", "number": %d, "notes": "%s"}'
                repo = namespace.create(name)
                repo.commit({f"inbox/scan{n}.json": text % (n % 10, n, "x" * 1000) for n in range(FILES)})
                started = time.perf_counter()
                ran = session.run(PROGRAM % (name, name))
                seconds.append(time.perf_counter() - started)
                assert (ran["calls"], len(result(repo.get("/diff", patch=False))["files"])) == (601, FILES)
    print(
        f"first {seconds[0]:.2f} s, median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s"
    )


if __name__ == "__main__":
    main()
