"""Runs the commands of the README's first screen, as written but for the port."""

import re
import signal
import subprocess
from contextlib import contextmanager

from tests.support.ports import free_port
from tests.support.server import ROOT, clean_environment


def shell_blocks():
    return re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@contextmanager
def serving(command, folder):
    """Yields the port, once the server has printed what to type next."""
    port = free_port()
    options = {
        "cwd": folder,
        "env": clean_environment(ARTIFACTS_PORT=port),
        "stdout": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen(["bash", "-c", f"exec {command}"], **options) as server:
        try:
            assert any("git -C agent-ada log -p run.js" in line for line in server.stdout)
            yield port
        finally:
            server.send_signal(signal.SIGTERM)


def walk(folder, port):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", shell_blocks()[1].replace(":8418", f":{port}")],
        cwd=folder,
        env=clean_environment(ARTIFACTS_URL=f"http://127.0.0.1:{port}", HOME=folder),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "    Codemode-Status: completed" in done.stdout and "+async () => 6 * 7" in done.stdout
    assert (folder / "namespaces/demo/agent-ada.git/HEAD").exists()
