"""What the benchmarks share."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import Server


class PlainServer(Server):
    """As users run it, without the tests' guards."""

    python_arguments = ("-m", "artifacts_server")


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="artifacts-bench-") as folder:
        yield Path(folder)


@contextmanager
def running_server(**settings):
    with scratch_folder() as folder:
        server = PlainServer(folder, **settings).start()
        try:
            yield server
        finally:
            server.kill()


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def drain(server):
    """Wait until no deferred work is left, and return how many seconds that took."""
    started = time.perf_counter()
    while any(value for name, value in server.metrics().items() if name.startswith("artifacts_backlog")):
        time.sleep(0.25)
    return time.perf_counter() - started
