"""Runs the commands of the README's first screen, as written but for the port."""

from contextlib import contextmanager

from tests.support import manual
from tests.support.ports import free_port
from tests.support.server import clean_environment

SERVE = manual.blocks("README.md", "sh")[0].splitlines()[0]


@contextmanager
def serving(command, folder):
    """Yields the port, once the server has printed what to type next."""
    port = free_port()
    with manual.running(command, "The admin token sees", folder, clean_environment(ARTIFACTS_PORT=port)):
        yield port


def walk(folder, port):
    _, loop = (each for each in manual.examples("README.md") if each.language == "sh")
    environment = clean_environment(ARTIFACTS_URL=f"http://127.0.0.1:{port}", HOME=folder)
    printed = manual.run([loop], folder, environment, {":8418": f":{port}"})
    assert "Verified example 1" in printed
    assert "    Codemode-Status: completed" in printed and "+async () => 6 * 7" in printed
    assert (folder / "namespaces/demo/agent-ada.git/HEAD").exists()
