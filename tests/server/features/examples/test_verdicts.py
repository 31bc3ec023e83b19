"""What verdicts do to examples: their own run's, and those of the runs that were shown them."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tests.server.features.examples.test_examples import add, offer, search, tasks
from tests.server.features.forgetting.test_rewrites import rewrite
from tests.support.server import Namespace, result

FLOWING = "How many lamps are flowing?"
FEES = "What fees did {} pay in March 2023?"


def judge(repo, run, verdict):
    result(repo.request("PUT", f"/runs/{run}/verdict", json={"verdict": verdict}))


def citing(repo, *receipts):
    return {"trailers": {"Codemode-Examples": [f"{repo.name}@{each['sha'][:12]}" for each in receipts]}}


def follow(repo, receipts, verdict, times=1, **fields):
    """Runs that were shown the examples, and then judged."""
    for _ in range(times):
        judge(repo, repo.record(**citing(repo, *receipts), **fields), verdict)


def record(namespace, receipt):
    found = result(namespace.get(f"/examples/{receipt['example_id']}"))["record"]
    return found["right"], found["wrong"]


def test_a_run_judged_wrong_is_not_shown_under_any_question(repo):
    namespace, receipt = repo.namespace, offer(repo, FLOWING, "first", session="s")
    result(add(repo, receipt["sha"], task="second", question="Count the lamps"), 201)
    assert len(tasks(namespace)) == 2
    judge(repo, receipt["sha"], "wrong")
    later = result(add(repo, receipt["sha"], task="third", question=FLOWING, ok=True), 201)
    assert later["verdict"] == "wrong" and tasks(namespace) == []
    judge(repo, receipt["sha"], None)
    assert len(tasks(namespace)) == 3
    result(namespace.request("PUT", "/sessions/s/verdict", json={"verdict": "wrong"}))
    assert tasks(namespace) == []


def test_a_verified_example_wins_among_near_equals_only(repo):
    namespace = repo.namespace
    near, far = offer(repo, FEES.format("Rafa_AI"), "near"), offer(repo, FLOWING, "far")
    offer(repo, FEES.format("Belles"), "same")
    assert tasks(namespace, FEES.format("Belles")) == ["same", "near", "far"]
    assert tasks(namespace, FEES.format("Belles"), verified=True) == []
    judge(repo, near["sha"], "right"), judge(repo, far["sha"], "right")
    found = result(search(namespace, FEES.format("Belles")))
    assert [(each["task"], each["verdict"]) for each in found] == [
        ("near", "right"),
        ("same", None),
        ("far", "right"),
    ]
    assert 1 >= found[0]["score"] >= found[1]["score"] > found[2]["score"] >= 0
    assert tasks(namespace, FEES.format("Belles"), verified=True) == ["near", "far"]


def test_within_a_task_the_verified_run_wins_if_it_is_related(repo):
    reworded, other = (
        offer(repo, "Count the lamps that are flowing", "t"),
        offer(repo, "Send the invoice", "t"),
    )
    for number in range(120):
        newest = offer(repo, FLOWING, "t", result=number)

    def shown():
        [found] = result(search(repo.namespace, FLOWING))
        return found["id"]

    judge(repo, other["sha"], "right")
    assert shown() == newest["example_id"]
    judge(repo, reworded["sha"], "right")
    assert shown() == reworded["example_id"]


@pytest.mark.parametrize(
    "wording", [FLOWING, "How many of the lamps are flowing now?", "Count the flowing lamps"]
)
def test_an_example_that_misleads_sinks_within_a_handful_of_verdicts(repo, wording):
    good, bad = offer(repo, wording, "good"), offer(repo, FLOWING, "bad")
    offer(repo, "Send the invoice", "unrelated")
    assert tasks(repo.namespace) == ["bad", "good", "unrelated"]
    follow(repo, [bad], "wrong", 4), follow(repo, [good], "right", 4)
    assert tasks(repo.namespace) == ["good", "unrelated"]
    assert (record(repo.namespace, good), record(repo.namespace, bad)) == ((4, 0), (0, 4))


def test_the_first_of_those_shown_together_takes_most_of_the_blame(repo):
    shown = [offer(repo, FLOWING, task) for task in "abc"][::-1]
    follow(repo, shown, "wrong", 2)
    listed = {each["task"]: each["confidence"] for each in result(repo.namespace.get("/examples"))}
    assert listed["c"] < listed["b"] < listed["a"] < 0.5 and tasks(repo.namespace)[0] == "a"


def test_a_hard_kind_of_question_keeps_its_examples(repo):
    hard_kind, easy_kind = (
        "What is the average fee that {} paid in May 2023?",
        "What is the total fee that {} paid in May 2023?",
    )
    hard = [offer(repo, hard_kind.format(name), f"hard-{name}") for name in ("Ada", "Bob", "Cy")]
    easy = [offer(repo, easy_kind.format(name), f"easy-{name}") for name in ("Ada", "Bob", "Cy")]
    follow(repo, hard, "wrong", 12), follow(repo, easy, "right", 12)
    assert {task[:4] for task in tasks(repo.namespace, hard_kind.format("Di"))} == {"hard"}
    assert {task[:4] for task in tasks(repo.namespace, easy_kind.format("Di"))} == {"easy"}


def test_a_session_and_a_forked_run_each_count_once(repo):
    namespace, example = repo.namespace, offer(repo, FLOWING)
    steps = [repo.record(session="s", result=number, **citing(repo, example)) for number in range(3)]
    result(namespace.request("PUT", "/sessions/s/verdict", json={"verdict": "wrong"}))
    assert record(namespace, example) == (0, 1)
    judge(repo, steps[-1], "right")
    assert record(namespace, example) == (1, 0)
    alone = repo.record(**citing(repo, example, example))
    fork = repo.fork("fork")
    judge(repo, alone, "wrong"), judge(fork, alone, "wrong")
    assert record(namespace, example) == (1, 1)


def test_a_record_outlasts_a_trim_and_a_deleted_repo_but_not_a_purge(namespace):
    ada, bob, cy = map(namespace.repo, ("ada", "bob", "cy"))
    ada.record()
    example = offer(ada, FLOWING)
    for repo, name in [(bob, "old"), (bob, "purged"), (bob, "kept"), (cy, "gone")]:
        judge(repo, repo.record(id=name, **citing(ada, example)), "wrong")
    result(rewrite(ada, "trim", keep=1)), result(rewrite(bob, "trim", keep=2)), result(cy.request("DELETE"))
    assert record(namespace, example) == (0, 4)
    result(rewrite(bob, "purge", run="purged"))
    judge(bob, "kept", "right")
    assert record(namespace, example) == (1, 2)


def test_records_follow_any_order_of_verdicts(repo):
    chance, examples = random.Random(16), [offer(repo, FLOWING, task) for task in "abcd"]
    sessions = [chance.choice([None, None, "x", "y"]) for _ in range(12)]
    shown = [chance.sample(examples, chance.randint(0, 3)) for _ in sessions]
    runs = [
        repo.record(id=str(number), **citing(repo, *cited), **({"session": session} if session else {}))
        for number, (session, cited) in enumerate(zip(sessions, shown, strict=True))
    ]
    verdicts = [None] * len(runs)
    for _ in range(40):
        number = chance.randrange(len(runs))
        verdicts[number] = chance.choice(["right", "wrong", None])
        judge(repo, runs[number], verdicts[number])
        example = chance.choice(shown[number] or examples)
        trials = [session or number for number, session in enumerate(sessions)]
        last = {trial: verdict for trial, verdict in zip(trials, verdicts, strict=True) if verdict}
        were_shown = {trial for trial, cited in zip(trials, shown, strict=True) if example in cited}
        counts = Counter(last.get(trial) for trial in were_shown)
        assert record(repo.namespace, example) == (counts["right"], counts["wrong"])


@pytest.mark.one_machine
def test_check_finds_a_wrong_record_and_repair_recounts_it(new_server):
    server = new_server()
    repo = Namespace(server).repo()
    example = offer(repo, FLOWING)
    follow(repo, [example], "wrong", 2)
    server.cli("check")
    server.stop()
    with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as db, db:
        db.execute("UPDATE example_records SET times_wrong = 7")
    assert example["example_id"] in server.cli("check", check=False).stdout
    server.cli("repair"), server.cli("check")
    server.start()
    assert record(repo.namespace, example) == (0, 2)
