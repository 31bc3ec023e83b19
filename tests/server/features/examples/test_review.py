"""The review queue, and working through it in a terminal."""

import random

from artifacts_server.client import Client
from tests.benchmarks import example_trust, office
from tests.server.features.examples.test_examples import offer
from tests.server.features.examples.test_verdicts import FEES, FLOWING, judge
from tests.support.memory import purge
from tests.support.server import Namespace, error, result


def queue(namespace, token=None, **query):
    return result(namespace.get("/review", token, **query))


def test_the_busiest_kind_comes_first_and_one_verdict_serves_it(repo):
    namespace = repo.namespace
    offer(repo, FLOWING, id="lamps", session="s")
    for name in ("Ada_Shop", "Bob_Shop", "Cy_Shop"):
        offer(repo, FEES.format(name), id=name)
    repo.record(id="plain", session="other", question="Hello?")
    listed = queue(namespace)
    assert "3 stored questions" in listed[0]["why"] and listed[0]["execution_id"].endswith("_Shop")
    assert (listed[1]["session"], listed[1]["question"], listed[1]["repo"]) == ("s", FLOWING, repo.name)
    assert len(listed) == 5 and listed[-1]["execution_id"] == "plain"
    assert len(queue(namespace, scope="lamps")) == 4 and len(queue(namespace, limit=2)) == 2
    judge(repo, listed[0]["execution_id"], "wrong")
    second = queue(namespace)[0]["execution_id"]
    assert second.endswith("_Shop") and second != listed[0]["execution_id"]
    judge(repo, second, "right")
    with Client(repo.server.url, repo.server.admin) as client:
        assert client.list_reviews(namespace.name, scope="lamps")[0].execution_id == "lamps"


def test_a_token_is_asked_only_about_its_own_repos_and_scopes(namespace):
    ada, bob = namespace.repo("ada"), namespace.repo("bob")
    offer(ada, FLOWING), offer(bob, FEES.format("Bob_Shop")), offer(ada, "A secret?", scope="other")
    token = ada.mint("append", examples=["lamps"])
    assert [(each["repo"], each["scope"]) for each in queue(namespace, token)] == [
        ("ada", "lamps"),
        ("ada", None),
    ]
    assert "secret" not in namespace.get("/review", token).text
    assert namespace.get("/review", token, scope="other").status_code == 403
    assert error(namespace.get("/review", limit=0))[0] == 400


def test_the_queues_few_verdicts_bring_most_of_what_all_would(namespace):
    chance = random.Random(3)
    tasks = office.tasks(chance, 2)
    rows = office.past_runs(chance, tasks, 5)
    by_id = example_trust.offer(namespace, rows)
    example_trust.judge_as_the_queue_asks(namespace, rows, 18)
    query = {"scope": example_trust.SCOPE, "k": 1}
    firsts = [
        result(namespace.request("POST", "/examples/search", json=query | {"question": each.question}))[0]
        for each in tasks
    ]
    good = [
        by_id[each["id"]]["right"] and each["code"].split("(")[0] == task.kind.right.split("(")[0]
        for each, task in zip(firsts, tasks, strict=True)
    ]
    assert sum(row["right"] for row in rows) < 0.45 * len(rows) and sum(good) >= 2 / 3 * len(tasks)


def test_reviewing_in_a_terminal(repo):
    repo.record(session="s", code="look()", question=FLOWING)
    offer(repo, FLOWING, session="s", code="count('\x1b[2J')", answer="Seven")
    offer(repo, "Send the invoice", id="mail")
    offer(repo, "Water the plants in the hall", id="plants")
    review = ("run", "review", repo.namespace.name)
    assert "Water the plants" in repo.server.cli(*review, "--list").stdout
    printed = repo.server.cli(*review, input="\ufeffmaybe\r\n\r\nS\r\nw the wrong list\r\nright\r\n").stdout
    assert all(
        each in printed for each in ("look()", "Seven", "Why this one", "Sessions judged: 2", "Nothing more")
    )
    assert "\x1b[2J" not in printed
    sessions = result(repo.namespace.get("/sessions"))
    assert sorted(str(each["verdict"]) for each in sessions) == ["None", "right", "wrong"]
    assert result(repo.get("/runs", verdict="wrong"))[0]["verdict_note"] == "the wrong list"
    assert "Sessions judged: 0" in repo.server.cli(*review, input="").stdout


def test_the_note_of_a_skip_is_shown_to_the_next_reviewer_and_follows_its_run(repo, tmp_path):
    offer(repo, FLOWING, id="a", session="s")
    namespace, cli = repo.namespace, repo.server.cli
    before = result(namespace.get("/sessions"))
    cli("run", "review", namespace.name, input="skip Ask Zanzibar\n")
    assert result(namespace.get("/sessions")) == before and result(namespace.get("/judges")) == []
    for name, verdict in (("unsure", "skip"), ("sure", "right")):
        cli("judge", namespace.name, "--name", name, "--command", f"echo '{verdict}: Hm'")
    wanted = {"a reviewer": "Ask Zanzibar", "unsure": "Hm"}
    assert [each["skips"] for each in queue(namespace)] == [wanted]
    assert "Skipped by a reviewer\nAsk Zanzibar" in cli("run", "review", namespace.name, input="").stdout

    elsewhere = Namespace(repo.server)
    cli("run", "export", repo.full_name, "-o", tmp_path / "runs.jsonl")
    cli("run", "push", f"{elsewhere.name}/copy", tmp_path / "runs.jsonl")
    assert [each["skips"] for each in queue(elsewhere)] == [wanted]
    result(purge(repo, text="Zanzibar"))
    assert queue(namespace)[0]["skips"]["a reviewer"] == "Ask [REDACTED]"
