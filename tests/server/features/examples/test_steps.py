"""An example holds the steps of its session that worked."""

from artifacts_server.wire.vocabulary import SOLUTION_CHARACTERS
from tests.server.features.examples.test_examples import add, offer, search
from tests.server.features.examples.test_verdicts import FLOWING, judge
from tests.server.features.forgetting.test_rewrites import rewrite
from tests.support.server import error, result

CALLS = [
    {
        "seq": 0,
        "connector": "lamps",
        "method": "list",
        "args": {"wax": "red"},
        "result": "private",
        "state": "applied",
    },
    {"seq": 1, "connector": "lamps", "method": "smash", "args": {}, "state": "error"},
]


def solution(namespace):
    [found] = result(search(namespace, FLOWING))
    assert result(namespace.get(f"/examples/{found['id']}"))["code"] == found["code"]
    assert result(namespace.get("/examples"))[-1]["code"] == found["code"]
    return found


def test_the_steps_that_worked_are_shown_in_order(repo):
    def step(code, **fields):
        return repo.record(id=code, code=code, **{"session": "s"} | fields)

    first = step("look()")
    step("crash()", status="error"), step("elsewhere()", session="other"), step("undone()"), step("judged()")
    repo.namespace.repo("intruder").record(code="intrude()", session="s")
    result(add(repo, step("marked()"), scope="other", ok=False), 201)
    repo.record(id="undone()", code="undone()", status="rolled_back")
    judge(repo, "judged()", "wrong")
    own = result(add(repo, step("count()"), question=FLOWING), 201)
    assert own["code"] == "// Step 1 of 2\nlook()\n\n// Step 2 of 2\ncount()\n"
    last = step("print(n)", language="python")
    assert result(search(repo.namespace, FLOWING))[0]["steps"] == [first, own["sha"]]
    found = result(add(repo, own["sha"], task="offered later"), 201)
    assert found["steps"] == [first, own["sha"], last]
    assert found["code"].endswith("count()\n\n// Step 3 of 3, in python\nprint(n)\n")


def test_a_conversation_gives_only_the_steps_of_that_question(repo):
    repo.record(code="greet()", session="s", question="Hello")
    repo.record(code="look()", session="s", question=FLOWING)
    offer(repo, FLOWING, code="count()", session="s")
    repo.record(code="pay()", session="s", question="Now pay the bill")
    assert solution(repo.namespace)["code"] == "// Step 1 of 2\nlook()\n\n// Step 2 of 2\ncount()\n"


def test_a_long_session_keeps_the_run_and_says_what_is_left_out(repo):
    for number in range(8):
        repo.record(code=f"step{number}() // {'x' * (9000 if number == 6 else 1500)}", session="s")
    offer(repo, FLOWING, code="count()", session="s")
    code = solution(repo.namespace)["code"]
    assert len(code) <= SOLUTION_CHARACTERS
    assert [line.split("(")[0] for line in code.splitlines() if line] == [
        *("// Steps 1 to 4 are left out for length.", "// Step 5 of 9", "step4", "// Step 6 of 9", "step5"),
        *("// Step 7 is left out for length.", "// Step 8 of 9", "step7", "// Step 9 of 9", "count"),
    ]


def test_a_run_with_no_code_is_shown_by_its_calls(repo):
    def post(**fields):
        return repo.request("POST", "/runs", json={"status": "completed", **fields})

    example = {"scope": "lamps", "task": "t", "question": FLOWING}
    receipt = result(post(log=CALLS, example=example), 201)
    assert solution(repo.namespace)["code"] == 'lamps.list({"wax":"red"})\n'
    assert result(add(repo, receipt["sha"], scope="other"), 201)["code"] == 'lamps.list({"wax":"red"})\n'
    bare = post(answer="67", example=example)
    assert result(bare, 201)["example_id"] is None and "nothing to show" in bare.text
    assert error(add(repo, result(bare, 201)["sha"])) == (400, 10100)


def test_the_answer_that_ends_a_session_stands_for_its_steps(repo):
    step = repo.record(code="print(count())", language="python", session="s")
    answer = result(
        repo.request("POST", "/runs", json={"status": "completed", "answer": "67", "session": "s"}), 201
    )
    result(add(repo, answer["sha"], question=FLOWING), 201)
    found = solution(repo.namespace)
    assert (found["code"], found["language"], found["steps"]) == ("print(count())\n", "python", [step])


def test_steps_survive_a_push_and_follow_a_purge(namespace, git):
    source, repo = namespace.repo("source"), namespace.repo("copy")
    source.record(id="first", code="login('swordfish-9')", session="s")
    source.record(id="second", code="look()", session="s")
    own = source.record(code="count('swordfish-9')", session="s")
    git.clone(source)("push", repo.remote(), "main")
    assert len(result(add(repo, own, question=FLOWING), 201)["steps"]) == 3
    result(rewrite(repo, "purge", text="swordfish-9"))
    code = solution(namespace)["code"]
    assert "login(" in code and "swordfish" not in code
    result(rewrite(repo, "purge", run="second"))
    found = solution(namespace)
    assert len(found["steps"]) == 2 and "look()" not in found["code"]
