"""`artifacts connect` with the real Claude Code, Codex and Gemini CLI."""

import json

import pytest

from tests.agents.programs import ClaudeCode, Codex, Gemini
from tests.frameworks.model import counted
from tests.support import traces
from tests.support.server import Namespace, result, wait_until

pytestmark = pytest.mark.agents


@pytest.fixture(params=[ClaudeCode, Codex, Gemini], ids=lambda each: each.name)
def agent(request, tmp_path):
    with request.param.Model() as model:
        yield request.param(tmp_path, model)


def connect(agent, repo, *options):
    repo.server.cli("connect", agent.name, repo.full_name, *options, HOME=agent.home, XDG_STATE_HOME="")
    agent.trust_hooks()


def runs(repo, count):
    return traces.runs(repo.namespace, count, repo.name)


def test_the_loop_is_closed(agent, namespace):
    connect(agent, repo := namespace.repo(), "--scope", "build")
    mending = ["cat lamps.txt", "echo 3 > lamps.txt", "cat ./lamps.txt", "git add . && git commit -qm lamps"]
    agent.ask("How many lamps are in the hall?", *map(agent.shell, mending), "There are 3.")
    [first] = runs(repo, 1)
    assert (first["question"], first["answer"]) == ("How many lamps are in the hall?", "There are 3.")
    assert [bool(call.get("error")) for call in first["calls"]] == [True, False, False, False]
    commit = agent.run("git", "rev-parse", "HEAD").strip()
    assert [each["session"] for each in result(namespace.get("/runs", search=commit))] == [first["session"]]
    # A hook gives up after two seconds, so the model must be loaded and the example prepared by then.
    search = {"scope": "build", "question": first["question"]}
    wait_until(lambda: result(namespace.request("POST", "/examples/search", json=search)))

    question = "How many lamps are in the kitchen?"
    helping = agent.delegating(question, "Look for bulbs", agent.shell("echo 4 bulbs"))
    agent.ask(
        question, agent.shell("cat kitchen.txt"), agent.shell("cat cellar.txt"), *helping, "There are none."
    )
    asked, after_error, after_same_error = agent.model.prompts[5:8]
    assert "examples from other agents" in asked and "git commit -qm lamps" in asked
    assert "got past this error" not in asked
    assert after_error.count("got past this error") == after_same_error.count("got past this error") == 1
    assert "This failed with: cat: " in after_error

    _, helper, second = found = runs(repo, 3)
    assert counted(found) == agent.model.tokens()
    assert helper["session"] == second["session"] != first["session"] and "4 bulbs" in json.dumps(
        helper["calls"]
    )
    assert (helper["question"], second["answer"]) == (question, "There are none.")
    assert "other agents" not in json.dumps(found)
    [example] = (each for each in result(namespace.get("/examples")) if each["sha"] == first["sha"])
    assert second["sha"] in [
        each["sha"] for each in result(namespace.get(f"/examples/{example['id']}/descendants"))
    ]

    # The agent's own files give the same runs.
    pushed = namespace.server.cli("run", "push", repo.full_name, agent.home / agent.sessions)
    assert pushed.stdout == "Nothing is new.\n"
    namespace.server.cli("run", "push", f"{namespace.name}/files", agent.home / agent.sessions)
    assert {each["execution_id"] for each in runs(namespace.repo("files"), 3)} == {
        each["execution_id"] for each in found
    }


def test_it_goes_on_without_the_server_and_records_nothing_older(agent, new_server):
    agent.ask("A private question", "A private answer.")
    repo = Namespace(server := new_server()).repo()
    connect(agent, repo, "--scope", "build")
    server.stop()
    assert "Away." in agent.ask("Is anyone there?", agent.shell("cat nothing"), "Away.", resume=True)
    server.start()
    agent.ask("And now?", "Back.", resume=True)
    wait_until(lambda: repo.get("/runs").is_success)
    assert [each["answer"] for each in runs(repo, 2)] == ["Away.", "Back."]

    server.cli("connect", agent.name, "--remove", HOME=agent.home, XDG_STATE_HOME="")
    assert "artifacts" not in agent.settings.read_text()
    agent.ask("Unrecorded?", "Yes.", resume=True)
    assert len(runs(repo, 2)) == 2
