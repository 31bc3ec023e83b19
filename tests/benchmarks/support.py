"""What the benchmarks share."""

import tempfile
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
