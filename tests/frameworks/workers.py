import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.server import NO_TLS, clean_environment

HERE = Path(__file__).parent


@contextmanager
def miniflare(folder, file=HERE / "worker.mjs", **variables):
    """Yields an HTTP client of the Worker."""
    command = ["node", HERE / "serve_worker.mjs", folder, file, *variables]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": clean_environment(**variables)}
    with subprocess.Popen(command, text=True, **options) as process:
        with httpx.Client(base_url=process.stdout.readline().strip(), timeout=60, verify=NO_TLS) as client:
            yield client
        process.communicate()
