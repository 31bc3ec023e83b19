import os
import re
import shutil
import subprocess
import sys

import click
import pytest

from artifacts_server.codemode.host import ROUTES
from artifacts_server.codemode.settings import AgentSettings
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.web.rest import ENDPOINTS
from tests.support import manual, readme
from tests.support.endpoint import Endpoint
from tests.support.ports import free_port
from tests.support.release import commands, flags
from tests.support.remote import GitRemote
from tests.support.server import BIN, ROOT, Namespace, clean_environment

MANUAL = "".join(page.read_text() for page in manual.PAGES)
# For each page, texts that its examples print.
PRINTED = {
    "agents.md": ['"state": "delivered"', '"answer": "ANSWER: 100"', '"result": "blue"', "'result': 2"],
    "api.md": ["/git/demo/agent-bob.git", '"name": "agent-ada"', "shallow-fork", "wrote each range"],
    "audit.md": ["call_failed", "exits with 1"],
    "client.md": ["lamps.count('red')"],
    "drive.md": ["art_v1_"],
    "events.md": ["cf.artifacts.repo.run.recorded", "async () => 11", "whsec_"],
    "examples.md": ["Unverified example 1", "count-red"],
    "figures.md": ["too few", "my-own-model", "gpt-4o", "accuracy"],
    "fleet.md": ["card expired", "How many orders are open?", "day,model,runs"],
    "forgetting.md": ["Repos purged: 1", "login('[REDACTED]')", "was_banned  yes"],
    "git.md": ["Add the weights", "+hello", "refs/tags/v1"],
    "moving.md": ["/git/demo/agent-ada.git"],
    "operations.md": ["artifacts_requests_in_flight"],
    "pages.md": ["art_"],
    "performance.md": ["p95"],
    "projects.md": ["<<<<<<<", "+++ b/c.txt"],
    "repos.md": ["agent-lovelace", "unchanged"],
    "runs.md": ['"execution_id": "run-1"', "Look up lamp 1"],
    "sharing.md": ["task-17", "6000"],
    "trust.md": ["attempts that agree: 1", "Sessions judged: 1", "Right: 2. Wrong: 1.", "Brier"],
    "tutorial.md": ["Verified example 1", "is right more often, and so better"],
    "tokens.md": ["agent-ada", "k8s-{sub}"],
}
# It reads each session as the tutorial's reader would, until one is right.
REVIEWING = """
until echo skip | artifacts run review demo -n 1 | grep -F 'shop.tax(order)'; do
  echo wrong | artifacts run review demo -n 1
done
echo right | artifacts run review demo -n 1
"""
# Their examples need frameworks: see tests/frameworks/test_manual.py.
WITH_FRAMEWORKS = {"README.md", "recording.md", "traces.md"}


def test_the_readmes_walk(tmp_path):
    # The installation is this one. `make test-install` starts from nothing.
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "artifacts", "activate"):
        (tmp_path / ".venv/bin" / name).symlink_to(f"{sys.prefix}/bin/{name}")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    (tmp_path / ".venv/.installed").touch()
    with readme.serving(readme.SERVE, tmp_path) as port:
        readme.walk(tmp_path, port)


def counting_lamps(request):
    """A model that runs one program, and then answers."""
    message = {"role": "assistant", "content": "ANSWER: 100"}
    if request.json()["messages"][-1]["role"] != "tool":
        name = request.json()["tools"][0]["function"]["name"]
        call = {"name": name, "arguments": '{"code": "async () => 100"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@pytest.mark.parametrize("page", PRINTED)
def test_a_pages_examples_run(page, new_server, git, authority):
    server = new_server(environment={"SSL_CERT_FILE": authority.file}, allow_networks="127.0.0.1")
    folder, origin = server.data.parent, git.init()
    origin.commit()
    origin("config", "receive.denyCurrentBranch", "updateInstead")
    origin("config", "http.receivepack", "true")
    (folder / "token.txt").write_text("a-password")
    (folder / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    with GitRemote(git, authority) as remote, Endpoint(counting_lamps) as model:
        environment = clean_environment(
            ARTIFACTS_URL=server.url,
            ARTIFACTS_MODEL_URL=model.url,
            ARTIFACTS_MODEL="scripted",
            HOME=folder,
            PATH=f"{BIN}:{os.environ['PATH']}",
        )
        stand_ins = {
            ":8418": f":{server.port}",
            "8787": str(free_port()),
            "https://example.com/project.git": remote.address(origin),
            "https://example.com": remote.url,
            "https://oidc.example.com": remote.url,
            "artifacts run review demo\n": REVIEWING,
            "--agents 1000": "--agents 10",
        }
        printed = manual.run(manual.examples(f"docs/{page}"), folder, environment, stand_ins)
    assert [each for each in PRINTED[page] if each not in printed] == [], printed
    if page == "projects.md":
        assert origin("ls-files").split() == ["counter", "docs/notes.md"] and origin("branch") == "* main"
        assert Namespace(server).repo("project").read("run.js", "runs") == b"async () => writeNotes()\n"


def test_every_page_with_examples_is_run():
    having = {page.name for page in manual.PAGES if manual.blocks(page, "sh") + manual.blocks(page, "python")}
    assert having == {*PRINTED, *WITH_FRAMEWORKS}


def test_the_shell_examples_that_are_not_run_parse():
    scripts = [each.text for page in manual.PAGES for each in manual.fenced(page) if each.language == "sh"]
    subprocess.run(["bash", "-n"], input="".join(scripts), text=True, check=True)


def test_the_commands_and_options_that_the_manual_names_exist():
    known, missing = dict(commands()), []
    pattern = r"(?m)(?:^|[`(]|\| |=\S+ )(artifacts(?: [a-z][-a-z]*){1,2})([^`|#\n]*)"
    for words, rest in (named := re.findall(pattern, MANUAL)):
        # The last word may be an argument.
        before = known.get(words.rpartition(" ")[0])
        command = known.get(words) or (not isinstance(before, click.Group) and before)
        if not command or {*re.findall(r" (--[-a-z]+)", rest)} - {"--help", *flags(command)}:
            missing.append(words + rest)
    assert len(named) > 100 and missing == []


def test_every_command_route_and_setting_is_documented():
    settings = [
        f"`ARTIFACTS_{name.upper()}`" for name in {**Settings.model_fields, **AgentSettings.model_fields}
    ]
    of_the_host = [f"`{method} /{name}`" for method, name in ROUTES]
    assert [each for each in settings + of_the_host if each not in MANUAL] == []
    assert [words for words, command in commands() if not command.help] == []
    assert [each.path for each in ENDPOINTS if not each.handler.__doc__] == []


def test_links_and_their_anchors_lead_somewhere():
    broken, reached = [], set()
    for page in manual.PAGES:
        for path, anchor in re.findall(r"\]\(([^:#)]*)(?:#(.*?))?\)", manual.prose(page)):
            reached.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in manual.anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert {*(ROOT / "docs").iterdir()} - reached == set()
