"""The README's walk after each way of installing. These use what is committed, not the working tree."""

import subprocess
import sys

import pytest

from tests.support import readme
from tests.support.server import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    run("git", "clone", ROOT, tmp_path / "checkout")
    return tmp_path / "checkout"


def test_make_serve_in_a_fresh_clone(checkout):
    with readme.serving(readme.shell_blocks()[0], checkout) as port:
        readme.walk(checkout, port)
    assert b"returned 67" in subprocess.check_output(["make", "demo"], cwd=checkout)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=checkout) == b""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(checkout, tmp_path, source):
    package = f"git+file://{checkout}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout)
        [package] = (tmp_path / "dist").glob("*.whl")
    elsewhere = tmp_path / "elsewhere"
    run(sys.executable, "-m", "venv", elsewhere / ".venv")
    run(elsewhere / ".venv/bin/pip", "install", package)
    checkout.rename(tmp_path / "gone")
    with readme.serving(".venv/bin/artifacts serve", elsewhere) as port:
        readme.walk(elsewhere, port)
    without_extra = subprocess.run(
        [elsewhere / ".venv/bin/artifacts", "demo"], capture_output=True, text=True
    )
    assert "pip install '.[agents]'" in without_extra.stderr
    assert list(elsewhere.glob(".venv/lib/*/site-packages/artifacts_server/codemode/sandboxes/prelude.js"))
