"""Automatic judges: their verdicts, their records, and the command that runs them."""

import json
import subprocess
import sys

import pytest

from artifacts_server.audit.judges import Ruling, read_ruling
from artifacts_server.wire.runs import MAX_JUDGES
from tests.server.features.examples.test_examples import offer, search
from tests.server.features.examples.test_verdicts import FLOWING, judge
from tests.server.features.forgetting.test_rewrites import rewrite
from tests.support.endpoint import Endpoint
from tests.support.ports import free_port
from tests.support.server import Namespace, clean_environment, message, result, wait_until


def opine(repo, run, verdict, name="rule", token=None, **fields):
    return repo.request(
        "PUT", f"/runs/{run}/verdict", token, json={"verdict": verdict, "judge": name, **fields}
    )


def opinions(repo):
    listed = result(repo.namespace.get("/sessions", repo=repo.name))
    return {
        each["session"] or each["execution_id"]: {
            name: own["verdict"] for name, own in each["judges"].items()
        }
        for each in listed
    }


def test_an_opinion_moves_confidence_and_is_never_the_verdict(repo):
    namespace = repo.namespace
    offer(repo, FLOWING, "first", id="first"), offer(repo, FLOWING, "second", id="second")
    assert result(opine(repo, "first", "right", note="adds up"))["verdict"] is None
    result(opine(repo, "second", "wrong"))
    found = result(search(namespace, FLOWING))
    assert (found[0]["task"], found[0]["verdict"]) == ("first", None) and 0.5 < found[0]["confidence"] < 0.8
    assert (
        result(search(namespace, FLOWING, verified=True)) == [] == result(repo.get("/runs", verdict="right"))
    )
    assert result(namespace.get("/stats"))[0]["sessions_right"] == 0
    assert result(namespace.get("/events", type="run.judged")) == []
    judge(repo, "second", "right"), judge(repo, "second", None)
    assert opinions(repo) == {"first": {"rule": "right"}, "second": {"rule": "wrong"}}
    result(opine(repo, "first", None))
    assert opinions(repo)["first"] == {}


def test_a_record_counts_each_session_once_and_weighs_sessions_that_are_no_examples(repo):
    namespace = repo.namespace
    for number in range(12):
        session, truth = f"s{number}", ["right", "wrong"][number % 2]
        repo.record(session=session), repo.record(session=session, result=1)
        for body in ({"verdict": truth, "judge": "good"}, {"verdict": "right", "judge": "kind"}):
            assert result(namespace.request("PUT", f"/sessions/{session}/verdict", json=body))["runs"] == 2
        if number < 10:
            result(namespace.request("PUT", f"/sessions/{session}/verdict", json={"verdict": truth}))
    repo.fork("fork")
    assert [[*each.values()] for each in result(namespace.get("/judges"))] == [
        ["good", 12, 10, 10, 0, 0],
        ["kind", 12, 10, 5, 5, 0],
    ]
    found = {each["session"]: each["confidence"] for each in result(namespace.get("/sessions"))}
    assert (found["s0"], found["s1"]) == (1, 0) and found["s10"] > 0.85 and found["s11"] < 0.15
    assert result(namespace.get("/judges", namespace.create("other").mint("read"))) == []
    assert "kind" in repo.server.cli("run", "judges", namespace.name).stdout


def test_rights_and_limits(repo):
    repo.record(id="a")
    result(opine(repo, "a", "wrong"))
    assert opine(repo, "a", "right", "mine", repo.mint("read")).status_code == 403
    assert "admin scope" in message(opine(repo, "a", "right", token=repo.mint("append")))
    assert opine(repo, "a", "right", "").status_code == 400
    for number in range(1, MAX_JUDGES):
        result(opine(repo, "a", "right", f"judge {number}"))
    assert f"limit of {MAX_JUDGES} judges" in message(opine(repo, "a", "right", "one more"))


def test_opinions_follow_a_fork_a_merge_a_deletion_and_an_export(repo, tmp_path):
    repo.record(id="old"), result(opine(repo, "old", "right"))
    fork, other = repo.fork("fork"), repo.fork("other")
    assert opinions(fork) == {"old": {"rule": "right"}}
    fork.record(id="new"), result(opine(fork, "new", "wrong")), result(opine(fork, "old", "wrong", "second"))
    result(repo.merge("main", source_repo="fork"))
    wanted = {"old": {"rule": "right", "second": "wrong"}, "new": {"rule": "wrong"}}
    assert opinions(repo) == wanted
    repo.server.cli("run", "export", repo.full_name, "-o", tmp_path / "runs.jsonl")
    pushed = repo.server.cli("run", "push", f"{repo.namespace.name}/copy", tmp_path / "runs.jsonl")
    assert opinions(repo.namespace.repo("copy")) == wanted and "unknown field" not in pushed.stderr
    other.record(id="own"), result(opine(other, "own", "right")), result(other.request("DELETE"))
    assert opinions(repo) == wanted


def test_a_merge_keeps_every_judge_and_a_push_tells_of_those_beyond_the_limit(repo, tmp_path):
    repo.record(id="a")
    fork = repo.fork("fork")
    for number in range(MAX_JUDGES - 1):
        result(opine(repo, "a", "right", f"judge {number}"))
    for name in ("judge 0", "late", "later"):
        result(opine(fork, "a", "wrong", name))
    fork.record(id="b")
    result(repo.merge("main", source_repo="fork"))
    merged = opinions(repo)["a"]
    assert (len(merged), merged["judge 0"], merged["judge 1"]) == (MAX_JUDGES + 1, "wrong", "right")
    repo.server.cli("run", "export", repo.full_name, "-o", tmp_path / "runs.jsonl")
    pushed = repo.server.cli("run", "push", f"{repo.namespace.name}/copy", tmp_path / "runs.jsonl")
    copied = opinions(repo.namespace.repo("copy"))["a"]
    assert len(copied) == MAX_JUDGES and copied.items() <= merged.items()
    assert f"only {MAX_JUDGES} judges" in pushed.stderr


def test_opinions_outlast_an_undone_force_push(repo, git):
    repo.record(id="a")
    tip = repo.record(id="b", result=2)
    result(opine(repo, "b", "wrong"))
    work = git.clone(repo)
    work("push", "--force", "origin", "HEAD~:main")
    assert result(repo.namespace.get("/judges")) == []
    work("push", "origin", f"{tip}:main")
    assert opinions(repo) == {"a": {}, "b": {"rule": "wrong"}}


def test_a_purge_and_a_trim_reach_opinions(repo):
    for name in "abc":
        repo.record(id=name, result=name)
        result(opine(repo, name, "right", "by hunter2zebra", note="it said hunter2zebra"))
    result(rewrite(repo, "purge", text="hunter2zebra"))
    assert opinions(repo)["a"] == {"by [REDACTED]": "right"}
    result(opine(repo, "c", "wrong", note="hunter2zebra again"))
    assert "hunter2zebra" not in repo.namespace.get("/export").text
    result(rewrite(repo, "purge", run="b")), result(rewrite(repo, "trim", keep=1))
    repo.record(id="a")
    assert opinions(repo) == {"a": {}, "c": {"by [REDACTED]": "right", "rule": "wrong"}}


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        ("right\r\n", Ruling("right")),
        ("WRONG: off by one", Ruling("wrong", "off by one")),
        ("It adds up.\n\n**Right**", Ruling("right", "It adds up.")),
        ("Wrong.\nIt counts twice.", Ruling("wrong", "It counts twice.")),
        ("Verdict: skip", Ruling(None)),
        ("skip: no answer yet", Ruling(None, "no answer yet")),
        ('{\n"verdict": "wrong", "note": "no\\u0000"}', Ruling("wrong", "no")),
        ('working\n{"verdict": true}', Ruling("right")),
        ("false", Ruling("wrong")),
        ("Right or wrong, I cannot say", None),
        ("That is not right", None),
        ('{"verdict": "maybe"}', None),
        ("[" * 100_000, None),
    ],
    ids=lambda each: str(each)[:20],
)
def test_reading_a_judges_reply(reply, wanted):
    assert read_ruling(reply) == wanted


def run_judge(repo, *options, check=True, **environment):
    return repo.server.cli(
        "judge", repo.namespace.name, "--name", "rule", *options, check=check, **environment
    )


def test_a_command_judges_each_session_once_and_never_sees_a_verdict(repo, tmp_path):
    repo.record(session="s", question="7 or $(exit 3)?"), repo.record(session="s", answer="7", result=7)
    repo.record(id="alone", answer="8"), judge(repo, "alone", "wrong")
    command = f"""tee -a {tmp_path}/seen | jq -e '.answer == "7"'"""
    assert "Right: 1. Wrong: 1." in run_judge(repo, "--command", command).stdout
    assert opinions(repo) == {"s": {"rule": "right"}, "alone": {"rule": "wrong"}}
    alone, session = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert "wrong" not in str(alone) and (session["question"], session["runs"][1]["result"]) == (
        "7 or $(exit 3)?",
        7,
    )
    assert "Right: 0. Wrong: 0." in run_judge(repo, "--command", command).stdout
    repo.record(session="s", answer="9")
    assert json.loads(run_judge(repo, "--command", "grep -q nothing", "--json").stdout)["wrong"] == 1
    assert opinions(repo)["s"] == {"rule": "wrong"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{sys.executable} -c '1/0'", "ZeroDivisionError"),
        ("echo right; exit 2", "exited with 2"),
        ("echo perhaps", "'perhaps'"),
        ("sleep 5", "--timeout"),
    ],
)
def test_a_command_that_fails_gives_no_verdict(repo, command, cause):
    repo.record(id="a")
    done = run_judge(
        repo, "--command", command, "--timeout", "0.5" if "sleep" in command else "60", check=False
    )
    assert done.returncode == 1 and cause in done.stderr and opinions(repo) == {"a": {}}


def test_a_model_judges_within_its_caps(repo):
    def model(request):
        asked.append(request.json())
        said = (
            "It adds up.\nright" if '"answer": "7"' in asked[-1]["messages"][1]["content"] else "No.\nwrong"
        )
        usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
        return 200, {"choices": [{"message": {"content": said}, "finish_reason": "stop"}], "usage": usage}

    asked = []
    for number in range(8):
        repo.record(id=str(number), answer=str(number))
    result(repo.namespace.request("PUT", "/prices", json={"models": {"own": {"input": 0, "output": 100}}}))
    with Endpoint(model) as endpoint:
        settings = {"ARTIFACTS_MODEL_URL": endpoint.url, "ARTIFACTS_MODEL": "unpriced"}
        done = run_judge(repo, "--model", "own", "--max-usd", "0.45", **settings)
        assert len(asked) == 3 and "--max-usd" in done.stderr and "$0.3000" in done.stdout
        assert opinions(repo)["7"] == {"rule": "right"} and "tools" not in asked[0]
        done = run_judge(repo, "--model", "--max-tokens", "6000", **settings)
        assert len(asked) == 5 and "no known price" in done.stderr and "--max-tokens" in done.stderr
    assert "ARTIFACTS_MODEL_URL" in run_judge(repo, "--model", check=False).stderr
    assert "one of --command and --model" in run_judge(repo, check=False).stderr


@pytest.mark.one_machine
def test_following_goes_on_after_the_server_was_away(new_server):
    repo = Namespace(new_server(port=free_port())).repo()
    repo.record(id="old")
    arguments = ["judge", "demo", "--name", "rule", "--command", "echo right", "--follow", "--limit", "2"]
    environment = clean_environment(ARTIFACTS_URL=repo.server.url, ARTIFACTS_TOKEN=repo.server.admin)
    with subprocess.Popen(
        [sys.executable, "-m", "artifacts_server", *arguments], env=environment
    ) as following:
        try:
            wait_until(lambda: opinions(repo)["old"])
            repo.server.restart()
            repo.record(session="new", answer="7")
            assert following.wait(30) == 0 and opinions(repo)["new"] == {"rule": "right"}
        finally:
            following.kill()
