"""What the benchmarks share."""

import os
import platform
import re
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.server import ROOT, Server

LONGEST_DRAIN_SECONDS = 600


class PlainServer(Server):
    """As users run it, without the tests' guards."""

    python_arguments = ("-m", "artifacts_server")


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="artifacts-bench-") as folder:
        yield Path(folder)


@contextmanager
def running_server(source=ROOT, **settings):
    with scratch_folder() as folder:
        server = PlainServer(folder, **settings)
        server.source = source
        server.start()
        try:
            yield server
        finally:
            server.kill()


def processor():
    described = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {described[1] if described else platform.machine()}"


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def drain(server):
    """Wait until no deferred work is left, and return how many seconds that took."""
    started = time.perf_counter()
    while any(value for name, value in server.metrics().items() if name.startswith("artifacts_backlog")):
        assert time.perf_counter() - started < LONGEST_DRAIN_SECONDS, server.metrics()
        time.sleep(0.1)
    return time.perf_counter() - started


def recall_processes(server):
    """The server and its recall process, which a release may lack."""
    main = psutil.Process(server.process.pid)
    return [main, *(each for each in main.children() if "recall_process" in " ".join(each.cmdline()))]


def wait_for_quiet(server):
    while any(each.cpu_percent(interval=0.5) > 10 for each in recall_processes(server)):
        pass
