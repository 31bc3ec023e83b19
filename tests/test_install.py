"""The README's walk after each way of installing. These use what is committed, not the working tree."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support import readme
from tests.support.server import ROOT, clean_environment, result
from tests.support.traces import ANSWER, request, shopping

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    run("git", "clone", ROOT, tmp_path / "checkout")
    return tmp_path / "checkout"


def test_make_serve_in_a_fresh_clone(checkout):
    with readme.serving(readme.SERVE, checkout) as port:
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


RECORDING = """
import sys
from artifacts_server.client import Outbox
from artifacts_server.integrations.recorder import Recorder

with Outbox("outbox.sqlite") as outbox:
    outbox.record(sys.argv[1], {"code": "async () => 1", "status": "completed"})
"""


def size(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_client_alone(checkout, tmp_path, source, repo):
    package = f"git+file://{checkout}#subdirectory=deploy/client"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout / "deploy/client")
        [package] = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--compile", "--only-binary", ":all:", package)
    checkout.rename(tmp_path / "gone")
    assert size(venv / "lib") < 40e6

    def call(program, *arguments):
        environment = clean_environment(
            ARTIFACTS_URL=repo.server.url, ARTIFACTS_TOKEN=repo.server.admin, HOME=tmp_path, XDG_STATE_HOME=""
        )
        command = [venv / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    (tmp_path / "trace.json").write_text(json.dumps(request(shopping().spans)))
    assert call("python", "-c", RECORDING, repo.full_name).returncode == 0
    assert call("artifacts", "run", "push", repo.full_name, "trace.json").returncode == 0
    assert len(result(repo.get("/runs"))) == 3
    assert ANSWER in call("artifacts", "run", "show", repo.full_name).stdout
    assert "price" in call("artifacts", "run", "audit", repo.full_name).stdout
    for command in ("run log", "run stats", "run export", "token create", "repo get"):
        assert call("artifacts", *command.split(), repo.full_name).returncode == 0
    assert "0.3.0" in call("artifacts", "--version").stdout
    assert call("artifacts", "connect", "codex", repo.full_name, "--settings", "hooks.json").returncode == 0
    assert "  serve" not in call("artifacts", "--help").stdout
    for command in ("serve --port 0", "check", "agents serve", "demo", "run replay trace.json"):
        assert "install artifacts-server" in call("artifacts", *command.split()).stderr


def test_the_two_distributions_agree():
    server, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "deploy/client")
    )
    assert client["version"] == server["version"] and client["scripts"] == server["scripts"]
    # The server may need more of a library than the client does.
    assert set(client["dependencies"]) < {re.sub(r"\[.*]", "", each) for each in server["dependencies"]}
