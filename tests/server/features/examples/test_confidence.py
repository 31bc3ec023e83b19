"""Confidence: what raises it, what must not, and whether it is calibrated."""

import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from artifacts_server.server.features.examples.confidence import evidence
from artifacts_server.server.features.examples.confidence.evidence import ScopeEvidence
from artifacts_server.server.features.examples.recall import choosing
from artifacts_server.server.features.examples.sql.example_evidence import Facts
from artifacts_server.server.features.examples.sql.example_features import Attempt, Origin
from tests.server.features.examples.test_examples import offer, search
from tests.server.features.examples.test_verdicts import FLOWING, citing, judge
from tests.support.server import Namespace, result, wait_until

GOOD = "async () => (await lamps.list()).filter((lamp) => lamp.isFlowing).length"
BAD = "async () => { const wall = await lamps.wall(); return wall.rows * wall.columns }"


def attempt(namespace, agent, code, outcome, question=FLOWING, token=None, **fields):
    return offer(namespace.repo(agent), question, token=token, code=code, result=outcome, **fields)


def shown(namespace, receipt):
    return result(namespace.get(f"/examples/{receipt['example_id']}"))


def confidence(namespace, receipt):
    return shown(namespace, receipt)["confidence"]


def first(namespace, question=FLOWING):
    return result(search(namespace, question))[0]


def test_attempts_that_agree_win_over_a_newer_one_and_say_why(namespace):
    rows = [{"count": 7, "wax": "Red"}, {"count": 0.1 + 0.2, "wax": "blue"}]
    ada = attempt(namespace, "ada", GOOD, rows)
    assert confidence(namespace, ada) == 0.5
    attempt(namespace, "bob", GOOD + " // Again.", [["BLUE", 0.3], ["red", 7]])
    odd = attempt(namespace, "cy", BAD, 100)
    found = first(namespace)
    assert found["repo"] != "cy" and found["verdict"] is None
    assert found["confidence"] > 0.55 and confidence(namespace, odd) < 0.45
    assert (found["evidence"]["agreeing"], found["evidence"]["disagreeing"]) == (1, 1)
    prompt = namespace.server.cli(
        "example", "search", namespace.name, FLOWING, "--scope", "lamps", "--prompt"
    )
    assert "Unverified example 1" in prompt.stdout and "attempts that agree: 1" in prompt.stdout
    sessions = {each["repo"]: each["confidence"] for each in result(namespace.get("/sessions"))}
    assert sessions["ada"] == confidence(namespace, ada) and sessions["cy"] == confidence(namespace, odd)


def test_a_verdict_passes_to_the_same_outcome_and_program_and_counts_against_others(namespace):
    ada, bob, cy = (attempt(namespace, *each) for each in [("ada", GOOD, 7), ("bob", "7", 7), ("cy", BAD, 9)])
    elsewhere = attempt(namespace, "di", GOOD, 3, "Count the lamps that flow today")
    before = [confidence(namespace, each) for each in (bob, cy, elsewhere)]
    judge(namespace.repo("ada"), ada["sha"], "right")
    after = [confidence(namespace, each) for each in (bob, cy, elsewhere)]
    assert (
        confidence(namespace, ada) == 1 and after[0] > 0.9 and after[1] < 0.3 and after[2] > before[2] + 0.1
    )
    assert [each["id"] for each in result(search(namespace, FLOWING, verified=True))] == [ada["example_id"]]
    judge(namespace.repo("ada"), ada["sha"], None)
    assert [confidence(namespace, each) for each in (bob, cy, elsewhere)] == before


@pytest.mark.one_machine
def test_an_example_that_is_not_yet_prepared_is_ranked_by_its_evidence_all_the_same(new_server):
    namespace = Namespace(server := new_server())
    for agent in ("ada", "bob", "cy"):
        wrong = attempt(namespace, agent, BAD, 9, f"How many lamps of {agent} are flowing?")
        judge(namespace.repo(agent), wrong["sha"], "wrong")
    sound = attempt(namespace, "di", GOOD, 7, "How many of the lamps are flowing?")
    doubtful = attempt(namespace, "eve", BAD, 9)
    server.run_jobs()
    # This is how an example stands while its offer is under way.
    with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as db, db:
        emptied = "UPDATE example_features SET program = NULL, tools = NULL, attempt = NULL"
        db.execute(f"{emptied} WHERE example_id = ?", [doubtful["example_id"]])
    found = result(search(namespace, FLOWING))
    assert found[0]["id"] == sound["example_id"]
    assert found == result(search(namespace, FLOWING))


def test_a_doubtful_example_is_left_out_only_if_a_better_one_exists(namespace):
    failed = [{"connector": "lamps", "method": "wall", "state": "error", "error": "no"}] * 30
    doubtful = attempt(namespace, "ada", BAD, 9, log=failed)
    assert first(namespace)["id"] == doubtful["example_id"] and first(namespace)["confidence"] < 1 / 3
    better = attempt(namespace, "bob", GOOD, 7, "How many of the lamps are flowing?")
    judge(namespace.repo("bob"), better["sha"], "right")
    assert [each["id"] for each in result(search(namespace, FLOWING))] == [better["example_id"]]


@pytest.mark.parametrize("by", ["a trailer", "its session's search"])
def test_copies_are_no_witnesses(namespace, by):
    wrong = attempt(namespace, "ada", BAD, 100)
    attempt(namespace, "bob", GOOD, 7, task="another")
    before, copies = confidence(namespace, wrong), []
    for number in range(8):
        agent, question = (
            f"copier-{number}",
            [FLOWING, f"How many lamps flow in room {number // 4}?"][number % 2],
        )
        if by == "a trailer":
            fields = citing(namespace.repo("ada"), wrong)
        else:
            result(search(namespace, question, repo=agent, session="s"))
            fields = {"session": "s"}
        copies.append(attempt(namespace, agent, BAD.replace("wall ", "grid "), 100, question, **fields))
    assert confidence(namespace, wrong) == before
    assert all(shown(namespace, each)["evidence"]["is_copy"] for each in copies)
    assert max(confidence(namespace, each) for each in copies) <= before


def test_an_agent_that_sets_its_example_aside_is_a_witness(namespace):
    wrong = attempt(namespace, "ada", BAD, 100)
    for agent in ("bob", "cy"):
        attempt(namespace, agent, GOOD, 7, **citing(namespace.repo("ada"), wrong))
    assert first(namespace)["repo"] != "ada" and first(namespace)["evidence"]["agreeing"] == 1


def test_one_token_has_one_vote_whatever_it_calls_itself(namespace):
    for agent in ("ada", "bob"):
        attempt(namespace, agent, GOOD, 7, token=namespace.create(agent).mint("append", examples=["lamps"]))
    token = namespace.mint("x-*", "append", examples=["lamps"])
    wrong = attempt(namespace, "x-0", BAD, 100, token=token)
    before = confidence(namespace, wrong)
    for number in range(1, 12):
        attempt(namespace, f"x-{number}", BAD, 100, token=token, model=f"m{number}", task=f"t{number}")
    assert confidence(namespace, wrong) == pytest.approx(before, abs=0.02)
    assert first(namespace)["repo"] in ("ada", "bob")


def test_a_forks_copy_of_a_run_is_no_second_witness(namespace):
    ada = attempt(namespace, "ada", BAD, 100)
    namespace.repo("ada").fork("twin")
    example = {"scope": "lamps", "task": "t", "question": FLOWING, "sha": ada["sha"], "repo": "twin"}
    result(namespace.request("POST", "/examples", json=example), 201)
    assert confidence(namespace, ada) == 0.5


def test_confidence_is_the_same_after_a_restart_and_forgets_a_deleted_witness(new_server):
    namespace = Namespace(new_server())
    ada, bob, _ = (attempt(namespace, *each) for each in [("ada", GOOD, 7), ("bob", GOOD, 7), ("cy", BAD, 9)])
    judge(namespace.repo("bob"), bob["sha"], "right")
    before = result(namespace.get("/examples"))
    namespace.server.restart()
    assert result(namespace.get("/examples")) == before
    [scope] = result(namespace.get("/scopes"))
    assert scope["calibration"]["judged"] == 1
    assert "Brier score" in namespace.server.cli("scope", "list", namespace.name).stdout
    result(namespace.repo("bob").request("DELETE")), result(namespace.repo("cy").request("DELETE"))
    assert confidence(namespace, ada) == 0.5


def fleet(chance, questions=600):
    """Draws attempts by five authors of unlike skill, with their truth. Wrong ones often agree."""
    found = []
    for question in range(1, questions + 1):
        kind = question % 20
        for author in chance.sample(range(1, 6), chance.randint(1, 4)):
            is_right = chance.random() < author / 7
            way = 1 if is_right else chance.randint(2, 5)
            program = kind * 100 + way * 10 + chance.randrange(6)
            made = Attempt(
                question, len(found), author, author, program, 1, (0, way, 0), chance.random() < 0.2
            )
            found.append((Facts(f"{len(found):06}", True, None, None, 0, 0, kind, made, ()), is_right))
    return found


def assessed(facts):
    scope = ScopeEvidence()
    scope.update(facts)
    scope.settle()
    return scope


def with_verdict(facts, is_right):
    return facts._replace(verdict="right" if is_right else "wrong", judged_by="admin")


@pytest.mark.parametrize("seed", range(3))
def test_with_verdicts_confidence_is_calibrated_on_the_unjudged(seed):
    drawn = fleet(random.Random(seed))
    assessment = assessed([with_verdict(*each) if n % 4 == 0 else each[0] for n, each in enumerate(drawn)])
    rest = [each for n, each in enumerate(drawn) if n % 4]
    said, truth = assessment.confidences(each.id for each, _ in rest), np.array([each for _, each in rest])
    bands = [(said * 5).astype(int) == band for band in range(5)]
    assert sum(abs((said - truth)[band].sum()) for band in bands) / len(rest) < 0.06
    reported = assessment.calibration()
    assert reported.brier == pytest.approx(((said - truth) ** 2).mean(), abs=0.03)
    assert reported.brier < reported.baseline_brier / 2


@pytest.mark.parametrize("seed", range(10))
def test_neither_the_order_of_arrival_nor_copies_change_any_confidence(seed):
    chance = random.Random(seed)
    facts = [with_verdict(*each) if chance.random() < 0.1 else each[0] for each in fleet(chance, 40)]
    copies = [
        source._replace(
            id=f"9{number}",
            verdict=None,
            attempt=source.attempt._replace(
                run=-number, witness=100 + number, author=5, origin=Origin.COPIED, source=source.id
            ),
        )
        for number, source in enumerate(chance.choices(facts, k=50), 1)
    ]
    ids = [each.id for each in facts]
    mixed = chance.sample(facts + copies, len(facts + copies))
    assert assessed(mixed).confidences(ids).tolist() == assessed(facts).confidences(ids).tolist()


def test_a_judges_record_sets_its_weight_and_more_names_add_none():
    chance = random.Random(1)
    drawn = [(each._replace(attempt=None), is_right) for each, is_right in fleet(chance, 100)]

    def says(is_right):
        return "right" if is_right else "wrong"

    known = [
        with_verdict(each, truth)._replace(
            opinions=[("good", says(truth != (chance.random() < 0.1))), ("coin", says(chance.random() < 0.5))]
        )
        for each, truth in drawn
    ]
    cases = {
        "none": [],
        "coin": [("coin", "right")],
        "good": [("good", "right")],
        "both": [("good", "wrong"), ("coin", "right")],
        "new": [("new", "right")],
        "many": [(f"new {number}", "right") for number in range(16)],
    }
    asked = [drawn[0][0]._replace(id=name, opinions=opinions) for name, opinions in cases.items()]
    found = dict(zip(cases, assessed(known + asked).confidences(cases), strict=True))
    assert abs(found["coin"] - found["none"]) < 0.07 and found["good"] > 0.8 and found["both"] < 0.2
    assert found["none"] < found["new"] == found["many"] < found["good"]


def test_a_verified_example_of_a_nearby_kind_does_not_displace_many_of_the_askers():
    scores = np.float32([0.99] * 20 + [0.92])
    confidences, tasks = np.float32([0.55] * 20 + [1]), np.arange(21)
    assert choosing.best(scores, confidences, tasks, tasks < 20, 1)[0][0] == 0
    assert choosing.best(scores[18:], confidences[18:], tasks[:3], tasks[:3] < 2, 1)[0][0] == 2


def large(seed):
    """A scope that is revised after a change, and the facts that it has."""
    chance = random.Random(seed)
    facts = [with_verdict(*each) if chance.random() < 0.1 else each[0] for each in fleet(chance, 1000)]
    assert len(facts) > evidence.FEW_ATTEMPTS
    return chance, {each.id: each for each in facts}, assessed(facts)


def change(scope, known, facts):
    known[facts.id] = facts
    scope.withdraw([facts.id])
    scope.update([facts])
    scope.settle()


@pytest.mark.parametrize("seed", range(3))
def test_a_large_scope_sees_each_change_at_once_nearly_as_a_whole_fit_would(seed):
    chance, known, scope = large(seed)
    before = dict(zip(known, scope.confidences(known).tolist(), strict=True))
    for number, old in enumerate(chance.sample([*known.values()], 30)):
        if number % 3 == 0:
            change(scope, known, with_verdict(old, chance.random() < 0.5))
        elif number % 3 == 1:
            made = old.attempt._replace(run=-number, witness=7)
            change(scope, known, old._replace(id=f"9{number}", verdict=None, attempt=made))
        else:
            scope.withdraw([known.pop(old.id).id])
            scope.settle()
    revised, whole = scope.assess([*known]), assessed([*known.values()]).assess([*known])
    moved = [abs(before.get(name, 0.5) - each.confidence) for name, each in zip(known, whole, strict=True)]
    assert sum(each > 0.2 for each in moved) > 10
    # How many witnesses use a program or a tool waits for the next fit, and a rare program feels that.
    errors = [abs(ours.confidence - exact.confidence) for ours, exact in zip(revised, whole, strict=True)]
    assert sum(each > 0.1 for each in errors) < sum(each > 0.1 for each in moved) / 5
    assert [each[1:3] for each in revised] == [each[1:3] for each in whole]


def test_a_large_scope_is_soon_fitted_as_a_whole_again(monkeypatch):
    monkeypatch.setattr(evidence, "FITTING_SHARE", 1)
    chance, known, scope = large(0)
    for old in chance.sample([*known.values()], 40):
        change(scope, known, with_verdict(old, False))
        scope.keep_fitted()
    whole = assessed([*known.values()]).assess([*known])
    wait_until(lambda: scope.keep_fitted() or scope.assess([*known]) == whole)
