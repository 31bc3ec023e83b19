import os
import re
import shutil
import subprocess
import sys
from inspect import getattr_static

import click

from artifacts_server.cli import artifacts
from artifacts_server.client import Client
from artifacts_server.client.transport import operation
from artifacts_server.codemode.host import ROUTES
from artifacts_server.codemode.settings import AgentSettings
from artifacts_server.settings import Settings
from artifacts_server.web.rest import ENDPOINTS
from artifacts_server.web.rest.endpoint import N, R
from tests.support import readme
from tests.support.remote import GitRemote
from tests.support.server import BIN, ROOT, Namespace, clean_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


def test_the_readmes_walk(tmp_path):
    # The installation is this one. `make test-install` starts from nothing.
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "artifacts", "activate"):
        (tmp_path / ".venv/bin" / name).symlink_to(f"{sys.prefix}/bin/{name}")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    (tmp_path / ".venv/.installed").touch()
    with readme.serving(readme.shell_blocks()[0], tmp_path) as port:
        readme.walk(tmp_path, port)


def commands(command, words):
    if isinstance(command, click.Group):
        return [each for name, sub in command.commands.items() for each in commands(sub, f"{words} {name}")]
    return [words]


def test_every_command_route_and_setting_is_documented():
    routes = [f"`{each.method} {each.path.replace(R, 'R').replace(N, 'N')}`" for each in ENDPOINTS]
    routes = [re.sub(r":[^}]+", "", route) for route in routes]
    methods = [f"`{name}`" for name in dir(Client) if isinstance(getattr_static(Client, name), operation)]
    settings = [
        f"`ARTIFACTS_{name.upper()}`" for name in {**Settings.model_fields, **AgentSettings.model_fields}
    ]
    routes += [f"`{method} /{name}`" for method, name in ROUTES]
    names = commands(artifacts, "artifacts") + routes + settings + methods
    assert [each for each in names if each not in MANUAL] == []


def test_the_python_examples_run(new_server, tmp_path):
    outputs = []
    for page in ("docs/client.md", "docs/connectors.md"):
        server = new_server()
        environment = clean_environment(ARTIFACTS_URL=server.url, ARTIFACTS_TOKEN=server.admin)
        for program in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            outputs.append(
                subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
            )
        assert Namespace(server).get("/runs").json()["result"]
    assert b"async () => 10" in outputs[2]


def test_links_lead_somewhere():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\(([^:#)]+)(?:#.*?)?\)", page.read_text())]
    assert links and [to for page, to in links if not (page.parent / to).exists()] == []


def test_the_guide_to_projects_runs(new_server, git, authority):
    server = new_server(environment={"SSL_CERT_FILE": authority.file}, allow_networks="127.0.0.1")
    origin = git.init()
    origin.commit()
    origin("config", "receive.denyCurrentBranch", "updateInstead")
    origin("config", "http.receivepack", "true")
    (git.path / "token.txt").write_text("a-password")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/projects.md").read_text(), re.DOTALL))
    environment = clean_environment(
        ARTIFACTS_URL=server.url, ARTIFACTS_DATA=server.data, PATH=f"{BIN}:{os.environ['PATH']}"
    )
    with GitRemote(git, authority) as remote:
        script = script.replace("https://example.com/project.git", remote.address(origin))
        subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=git.path, env=environment, check=True)
    assert origin("ls-files").split() == ["counter", "docs/notes.md"] and origin("branch") == "* main"
    assert Namespace(server).repo("project").read("run.js", "runs") == b"async () => writeNotes()\n"
