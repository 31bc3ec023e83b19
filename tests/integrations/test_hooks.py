"""`artifacts connect` and its hooks, fed by hand. `tests/agents` runs them under the real agents."""

import json
import socket
import stat
import subprocess
import sys

import pytest

from tests.audit.test_trace_files import SESSION, saved
from tests.server.features.examples.test_errors import NO_TOTAL, session
from tests.support import traces
from tests.support.server import result

THEIRS = {
    "model": "é",
    "hooks": {"Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "say done"}]}]},
}


class Home:
    def __init__(self, folder, repo):
        self.folder, self.repo, self.settings = folder, repo, folder / ".claude/settings.json"
        self.settings.parent.mkdir(parents=True)

    def connect(self, *options, **more):
        arguments = ["connect", "claude-code", self.repo.full_name, *options]
        return self.repo.server.cli(*arguments, HOME=self.folder, XDG_STATE_HOME="", **more)

    def tokens(self):
        return [each for each in result(self.repo.get("/tokens")) if each["label"] == "claude-code hooks"]

    def file(self, name):
        [found] = self.folder.rglob(name)
        return found

    def hook(self, event, given=None, **fields):
        command = json.loads(self.settings.read_text())["hooks"][event][-1]["hooks"][0]["command"]
        given = given or json.dumps({"hook_event_name": event, "session_id": "s-1", **fields})
        done = subprocess.run(
            command, shell=True, input=given, capture_output=True, text=True, env={}, timeout=20
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")


@pytest.fixture
def home(tmp_path, repo):
    return Home(tmp_path / "a home's folder", repo)


def test_hooks_go_in_beside_the_users_own_and_come_out_again(home):
    home.settings.write_text("\ufeff" + json.dumps(THEIRS, indent=1).replace("\n", "\r\n"))
    for _ in range(2):
        assert "is recorded in" in home.connect("--scope", "build").stdout
    hooks = json.loads(home.settings.read_text())["hooks"]
    assert hooks["Stop"][0] == THEIRS["hooks"]["Stop"][0] and [*map(len, hooks.values())] == [2, 1, 1, 1]
    token = home.file("token")
    assert [path for path in home.folder.rglob("*") if path.is_file() and b"art_" in path.read_bytes()] == [
        token
    ]
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    [minted] = home.tokens()
    assert (minted["scope"], minted["examples"]) == ("append", ["build"])

    home.connect("--remove")
    assert json.loads(home.settings.read_text()) == THEIRS
    assert not token.exists() and home.tokens() == []
    assert "none of our hooks" in home.connect("--remove").stdout


@pytest.mark.parametrize("content", ["{ // mine\n}", "[]", '{"hooks": {"Stop": 1}}'])
def test_settings_that_cannot_be_read_are_left_alone(home, content):
    home.settings.write_text(content)
    assert "is left as it is" in home.connect(check=False).stderr and home.settings.read_text() == content


def test_removal_ends_the_token_even_if_the_settings_have_gained_a_comment(home):
    home.connect()
    home.settings.write_text("// Mine\n" + home.settings.read_text())
    assert "is left as it is" in home.connect("--remove", check=False).stderr
    assert home.tokens() == [] == [*home.folder.rglob("token")]


def test_a_token_without_the_rights_is_refused_at_once(home):
    home.repo.record()
    assert "append scope" in home.connect(check=False, ARTIFACTS_TOKEN=home.repo.mint("read")).stderr
    lacking = home.repo.mint("append")
    assert "build" in home.connect("--scope", "build", check=False, ARTIFACTS_TOKEN=lacking).stderr
    assert not home.settings.exists()


def test_a_turn_is_recorded_and_recalled_within_the_agents_limit(home):
    home.connect("--scope", "build")
    (transcript := home.folder / "s-1.jsonl").write_bytes(saved(SESSION[:12]))
    assert home.hook("Stop", transcript_path=str(transcript)) == {}
    assert traces.runs(home.repo.namespace, 1)[0]["answer"] == "A fixture is stale."
    for number in range(3):
        offer = {"scope": "build", "task": str(number), "question": "Why do the tests fail today?"}
        home.repo.record(
            code=None,
            answer="So.",
            log=[{"method": "Bash", "args": f"make {'abc'[number]}; " * 600}],
            example=offer,
        )
    text = home.hook("UserPromptSubmit", prompt="Why do the tests fail?")["hookSpecificOutput"][
        "additionalContext"
    ]
    assert "get_issue" in text and 5000 < len(text) < 10_000


def test_errors_are_searched_for_again_as_soon_as_a_search_has_worked(home):
    session(home.repo)
    home.connect("--scope", "sql")
    token = home.file("token").read_text()
    home.file("token").write_text("art_v1_wrong")
    assert "refuses" in home.hook("UserPromptSubmit", prompt="Why?")["systemMessage"]
    home.file("token").write_text(token)
    assert home.hook("PostToolUseFailure", error=NO_TOTAL) == {}
    result(home.repo.namespace.request("POST", "/examples/search", json={"scope": "sql", "question": "Why?"}))
    home.hook("UserPromptSubmit", prompt="Why?")
    assert "got past this error" in json.dumps(home.hook("PostToolUseFailure", error=NO_TOTAL))


def test_nothing_makes_a_hook_fail(home):
    home.connect("--scope", "build")
    assert (
        home.hook("UserPromptSubmit", "not JSON")
        == home.hook("PostToolUseFailure", error="Exit code 1")
        == {}
    )
    home.file("token").write_text("art_v1_wrong")
    assert "refuses" in home.hook("UserPromptSubmit", prompt="Why?")["systemMessage"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        target = json.loads(home.file("connection.json").read_text())
        home.file("connection.json").write_text(
            json.dumps(target | {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        )
        assert home.hook("UserPromptSubmit", prompt="Why?") == {}
    assert "goes on without examples" in (log := home.file("hooks.log").read_text()) and "art_" not in log


def test_what_an_agent_waits_for_imports_no_library():
    program = (
        "import sys, artifacts_server.integrations.hooks.answering, "
        "artifacts_server.wire.prompts; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"httpx", "pydantic", "msgspec", "click"} & {*loaded}
