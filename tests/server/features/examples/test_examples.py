"""Examples, searched with the real default model."""

import pytest

from tests.benchmarks.example_quality import add_examples, precision
from tests.support import questions
from tests.support.protocol import pack, push
from tests.support.server import error, result


def offer(repo, question, task=None, scope="lamps", **fields):
    example = {"scope": scope, "task": task or question, "question": question}
    return result(repo.post_run(example=example, **fields), 201)


def search(namespace, question, token=None, **fields):
    return namespace.request(
        "POST", "/examples/search", token, json={"scope": "lamps", "question": question, **fields}
    )


def tasks(namespace, question="How many lamps are flowing?", **fields):
    return [each["task"] for each in result(search(namespace, question, **fields))]


def add(repo, sha, token=None, **fields):
    example = {"scope": "lamps", "task": "t", "question": "How many?", "repo": repo.name, "sha": sha}
    return repo.namespace.request("POST", "/examples", token, json=example | fields)


def test_an_example_is_searchable_when_its_call_returns(repo):
    assert tasks(repo.namespace) == []
    receipt = offer(repo, "How many lamps are flowing?", "count", code="async () => wall()")
    [found] = result(search(repo.namespace, "How many lamps are flowing?"))
    assert (found["id"], found["repo"], found["sha"]) == (receipt["example_id"], repo.name, receipt["sha"])
    assert (found["code"], found["score"]) == ("async () => wall()\n", pytest.approx(1, abs=1e-4))
    added = result(add(repo, repo.record(language="python", code="n")[:12], task="python"), 201)
    assert (added["language"], added["code"]) == ("python", "n\n")
    assert tasks(repo.namespace) == ["count", "python"]
    assert tasks(repo.namespace, min_score=0.9) == tasks(repo.namespace, k=1) == ["count"]


def test_kind_of_question_then_literals_then_meaning_decide(repo):
    offer(repo, "What fees did Rafa_AI pay in March 2023?", "fees-rafa")
    offer(repo, "What fees did Belles_store pay in May 2024?", "fees-belles")
    offer(repo, "Which country is Belles_store based in as of March 2023?", "country")
    offer(repo, "How many lamps are switched on?", "lamps")
    offer(repo, "How many orders are late?", "orders")
    offer(repo, "東京の天気を教えてください", "weather")
    namespace = repo.namespace
    assert tasks(namespace, "What fees did Belles_store pay in June 2021?", k=2) == [
        "fees-belles",
        "fees-rafa",
    ]
    assert tasks(namespace, "What fees did Rafa_AI pay in June 2021?", k=2) == ["fees-rafa", "fees-belles"]
    assert tasks(namespace, "Count the lights that are lit", k=1) == ["lamps"]
    assert tasks(namespace, "How many bulbs are glowing?", k=1) == ["lamps"]
    assert tasks(namespace, "WHICH COUNTRY IS IT BASED IN?", k=1) == ["country"]
    assert tasks(namespace, "大阪の天気を教えてください", k=1) == ["weather"]
    assert len(tasks(namespace, "???")) == 3


def test_precision_on_generated_questions(repo):
    rows = questions.generate("shop")
    add_examples(repo, "lamps", rows)
    found = precision(
        rows, rows, lambda row: tasks(repo.namespace, row["question"], exclude_task=row["task"])
    )
    # A floor under the figure in docs/performance.md. This set is harder than real ones, by design.
    assert found.asking == len(rows) and found.of_all >= 0.88


def test_k_results_one_per_task_whatever_crowds_the_top(repo):
    question = "How many lamps are flowing?"
    for number in range(30):
        offer(repo, question, "crowd"), offer(repo, question, "mine", result=number)
    offer(repo, "Order more wax", "far"), offer(repo, "Send the invoice", "farther")
    offer(repo, question, "elsewhere", scope="other")
    assert sorted(tasks(repo.namespace, exclude_task="mine")) == ["crowd", "far", "farther"]
    assert len(tasks(repo.namespace, k=100)) == 4


def test_what_is_withdrawn_is_left_out_and_can_return(namespace):
    repo, doomed = namespace.repo(), namespace.repo("doomed")
    names = ("marked", "deleted", "undone", "rewritten")
    marked, deleted, undone, rewritten = (offer(repo, name, id=name) for name in names)
    offer(doomed, "gone")
    offer(namespace.repo("failing"), "failed", status="error")
    assert sorted(tasks(namespace, k=9)) == sorted([*names, "gone"])

    namespace.request("PATCH", f"/examples/{marked['example_id']}", json={"ok": False})
    namespace.request("DELETE", f"/examples/{deleted['example_id']}")
    push(repo, [(rewritten["sha"], undone["sha"], "refs/heads/main")], pack([]))
    rollback = repo.record(id="undone", status="rolled_back")
    doomed.request("DELETE")
    assert tasks(namespace) == []
    listed = {each["task"]: (each["ok"], each["rolled_back"]) for each in result(namespace.get("/examples"))}
    assert listed == {"marked": (False, False), "undone": (True, True), "failed": (False, False)}

    assert result(add(repo, marked["sha"], task="marked", question="marked"))["ok"] is False
    retry = repo.post_run(id="deleted", example={"scope": "lamps", "task": "deleted", "question": "deleted"})
    assert result(retry, 200)["example_id"] is None
    namespace.request("PATCH", f"/examples/{marked['example_id']}", json={"ok": True})
    push(repo, [(rollback, undone["sha"], "refs/heads/main")], pack([]))
    assert sorted(tasks(namespace)) == ["marked", "undone"]


def test_an_example_points_at_a_real_commit(repo, git):
    work = git.init()
    no_code, plain, dropped = work.commit(), work.commit({"run.js": "plain"}), work.commit()
    work("push", repo.remote(), "main")
    work("push", "-f", repo.remote(), f"{plain}:main")
    assert result(add(repo, plain), 201)["code"] == "plain"
    assert (
        error(add(repo, no_code))
        == error(add(repo, "main"))
        == error(add(repo, plain, question=" "))
        == (400, 10100)
    )
    for sha in (dropped, "1" * 40, work("rev-parse", "HEAD^{tree}"), repo.namespace.repo("other").record()):
        assert error(add(repo, sha)) == (404, 10200)


def test_a_token_sees_only_its_own_scopes(namespace):
    ada, bob = namespace.repo("ada"), namespace.create("bob")
    shared, private = (
        offer(ada, "shared")["example_id"],
        offer(ada, "private", scope="payments")["example_id"],
    )
    token = bob.mint("append", examples=["lamps"])
    assert tasks(namespace, token=token) == tasks(namespace, token=namespace.mint("*", "read")) == ["shared"]
    assert [each["task"] for each in result(namespace.get("/examples", token))] == ["shared"]
    assert result(namespace.get("/examples", bob.mint("admin"))) == []
    own = bob.record()
    refused = [
        search(namespace, "q", token, scope="payments"),
        search(namespace, "q", namespace.mint("b*", "admin")),
        namespace.get(f"/examples/{private}", token),
        namespace.get(f"/examples/{private}/descendants", token),
        namespace.get("/examples", token, scope="payments"),
        namespace.request("PATCH", f"/examples/{shared}", token, json={"ok": False}),
        namespace.request("DELETE", f"/examples/{shared}", token),
        add(ada, own, token),
        add(bob, own, token, scope="payments"),
        add(bob, own, bob.mint("read", examples=["lamps"])),
        bob.post_run(token, example={"scope": "payments", "task": "t", "question": "q"}),
    ]
    assert [reply.status_code for reply in refused] == [403] * len(refused)
    assert add(bob, own, token).status_code == 201
    elsewhere = type(namespace)(namespace.server, namespace.name + "x")
    assert elsewhere.get(f"/examples/{shared}").status_code == 404 and tasks(elsewhere) == []


def test_marking_an_example_wrong_lists_all_that_descends_from_it(namespace, git):
    ada, bob, cy, di = map(namespace.repo, ("ada", "bob", "cy", "di"))
    root = offer(ada, "root")

    def shown(*refs):
        return {"trailers": {"Codemode-Examples": [f"{name}@{sha[:12]}" for name, sha in refs]}}

    child = bob.record(**shown(("ADA", root["sha"]), ("nobody", "1" * 40)))
    both = cy.record(**shown(("bob", child), ("ada", root["sha"])))
    cy.record(**shown(("bob", root["sha"])))
    work = git.init()
    trailers = f"Codemode-Execution: e\nCodemode-Status: completed\nCodemode-Examples: bob@{child[:7]}"
    pushed = work.commit(None, f"Pushed\n\n{trailers}")
    work("push", di.remote(), "main")

    path = f"/examples/{root['example_id']}"
    marked = result(namespace.request("PATCH", path, json={"ok": False}))
    lineage = [
        (each["repo"], each["sha"], each["depth"], each["parent_sha"]) for each in marked["descendants"]
    ]
    assert lineage == [("bob", child, 1, root["sha"]), ("cy", both, 1, root["sha"]), ("di", pushed, 2, child)]
    assert result(namespace.get(f"{path}/descendants")) == marked["descendants"]
    only_di = result(namespace.get(f"{path}/descendants", di.mint("read", examples=["lamps"])))
    assert [each["sha"] for each in only_di] == [pushed]
