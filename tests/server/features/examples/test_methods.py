"""An example is a method: it shows nobody's data, and goes only to an asker that can use it."""

import json
import sqlite3
from contextlib import closing

import pytest

from artifacts_server.client import examples_trailer, render_examples
from artifacts_server.wire.examples import ScoredExample
from tests.server.features.examples.test_examples import add, offer, search, tasks
from tests.support.memory import judge, purge
from tests.support.server import Namespace, result, wait_until

ASKED = "What is the balance of Maria Gonzalez, maria@example.com, card 4111 1111 1111 1111?"
PRIVATE = ["Maria", "Gonzalez", "maria", "4111", "078-05", "120", "A-7731", "Zxbq"]
STOCK = "How many red lamps are in stock?"


def call(name, args=None, returned=None):
    connector, _, method = name.rpartition(".")
    return {"connector": connector or "tools", "method": method, "args": args, "result": returned}


def offer_marias(repo):
    step = {"session": "s", "language": "python"}
    found = [{"id": "A-7731", "name": "Maria Gonzalez", "owes": {"Zxbq": 120}}]
    log = [call("find", {"email": "maria@example.com", "sort": "name"}, found)]
    repo.record(id="look", code="print(find(email='maria@example.com', sort='name'))", log=log, **step)
    code = "balance('A-7731')\nfinal_answer('Maria Gonzalez (SSN 078-05-1120) owes 120')"
    example = {
        "scope": "lamps",
        "task": "balance of maria",
        "question": ASKED,
        "earlier": ["I am Maria Gonzalez"],
    }
    return result(
        repo.post_run(code=code, log=[call("balance", {"id": "A-7731"}, 120)], example=example, **step)
    )


def leaks(example):
    text = json.dumps([example[name] for name in ("task", "question", "earlier", "code", "calls")])
    return [each for each in PRIVATE if each in text]


def prompt(namespace, question, **options):
    return render_examples(
        [*map(ScoredExample.model_validate, result(search(namespace, question)))], **options
    )


def test_every_route_hides_people_and_answers(repo):
    namespace, receipt = repo.namespace, offer_marias(repo)
    one = f"/examples/{receipt['example_id']}"
    [found] = result(search(namespace, "What is the balance of John Smith?"))
    assert found["question"] == "What is the balance of <person_1>, <email_1>, card <card_1>?"
    assert "find(email='<email_1>', sort='name')" in found["code"]
    assert found["code"].endswith('final_answer("<answer>")\n')
    assert found["calls"][0] == {
        "tool": "tools.find",
        "args": {"email": "<string>", "sort": "name"},
        "returns": [{"id": "<string>", "name": "<string>", "owes": {"<key>": "<number>"}}],
    }
    others = [
        *result(namespace.get("/examples")),
        result(namespace.get(one)),
        result(namespace.request("PATCH", one, json={"ok": True})),
        result(add(repo, receipt["sha"], question=ASKED)),
    ]
    assert [leaks(each) for each in (found, *others)] == [[]] * 5
    assert "Maria" in repo.get(f"/runs/{receipt['sha']}").text


def test_an_admin_of_every_repo_may_have_a_scope_show_its_values(repo):
    namespace = repo.namespace
    offer_marias(repo)
    shown = {"values": "shown"}
    for token in (namespace.mint("*", "write"), namespace.mint(repo.name, "admin", examples=["lamps"])):
        assert namespace.request("PUT", "/scopes/lamps", token, json=shown).status_code == 403
    assert namespace.request("PUT", "/scopes/lamps", json={"values": "all"}).status_code == 400
    assert namespace.request("PUT", "/scopes/no good", json=shown).status_code == 400
    summary = {"scope": "lamps", "values": "shown", "examples": 1, "offered": 1, "verified": 0}
    assert result(namespace.request("PUT", "/scopes/lamps", json=shown)).items() >= summary.items()
    assert result(namespace.request("PUT", "/scopes/lamps", json={}))["values"] == "shown"
    [found] = result(search(namespace, ASKED))
    assert found["question"] == ASKED and "(SSN 078-05-1120) owes 120" in found["code"]
    namespace.server.cli(
        "scope", "set", namespace.name, "lamps", "--values", "hidden", **namespace.server.environment
    )
    assert leaks(result(search(namespace, ASKED))[0]) == []
    assert result(namespace.request("GET", "/scopes", namespace.mint("*", "read", examples=["other"]))) == []


@pytest.mark.one_machine
def test_an_example_of_an_earlier_release_is_hidden_before_it_is_migrated(new_server):
    repo = Namespace(server := new_server()).repo()
    for number in range(120):
        offer(repo, f"Which lamp has the number {number}?")
    offer_marias(repo)
    offer(repo, "What is the balance of Ann?", answer="I could not find it")
    before = result(search(repo.namespace, ASKED, k=1))
    repo.record(code="later()", session="s")
    server.stop()
    with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as db:
        db.executescript(
            "UPDATE example_features SET tools = NULL; UPDATE examples SET gave_up = 0; DELETE "
            "FROM example_texts"
        )
        server.start()
        assert not any(leaks(each) for each in result(repo.namespace.get("/examples", limit=2)))
        assert result(search(repo.namespace, ASKED, k=1)) == before
        wait_until(lambda: db.execute("SELECT count(*) FROM example_texts").fetchone() == (122,))


@pytest.mark.parametrize("what", [{"run": "look"}, {"text": "sort='name'"}])
def test_a_purge_reaches_the_steps_that_an_example_holds(new_server, what):
    repo = Namespace(server := new_server()).repo()
    offer_marias(repo)
    result(purge(repo, **what))
    [found] = result(search(repo.namespace, ASKED))
    assert "sort=" not in found["code"] and found["steps"][-1] == found["sha"]
    assert server.is_node or not server.files_holding("sort='name'")


@pytest.mark.parametrize(
    "ending",
    [
        {"code": "look()\nfinal_answer('I could not find it')", "language": "python"},
        {"result": "Sorry, I don’t have access to the stock."},
        {"result": {"error": "no such table"}},
        {"answer": "I apologize, but I encountered an error and cannot complete this task."},
        *({"answer": each} for each in ("I was unable to determine that.", "Unknown", "N/A", "I don't know")),
        *({"answer": each} for each in ("No results found.", "Could not connect to it", "I wasn't able to")),
        *({"answer": each} for each in ("The task could not be completed.", "No such customer was found.")),
        *({"answer": each} for each in ("I ran into an error and couldn't finish", "I was unsuccessful")),
        *({"answer": each} for each in ("Ich konnte es leider nicht finden", "Не удалось найти", "找不到")),
    ],
)
def test_giving_up_is_taught_only_once_it_is_judged_right(repo, ending):
    offer(repo, STOCK, "t", id="run", **ending)
    assert tasks(repo.namespace, STOCK) == [] and result(repo.namespace.get("/examples"))[0]["gave_up"]
    result(judge(repo, "run", "right"))
    assert tasks(repo.namespace, STOCK) == ["t"]


@pytest.mark.parametrize(
    "ending",
    [
        *(
            {"answer": each}
            for each in ("No", "0", "None are in stock.", "The error rate is 3%", "Unknown Ltd")
        ),
        *({"answer": each} for each in ("3 tasks could not be completed", "I checked, and Bo couldn't pay")),
        *({"answer": each} for each in ("3 customers were unable to pay", "Sorry for the wait! It is 120")),
        {
            "code": "n = count()\nif not n:\n    final_answer('not found')\nfinal_answer(n)",
            "language": "python",
        },
    ],
)
def test_a_negative_answer_is_an_answer(repo, ending):
    offer(repo, STOCK, "t", **ending)
    assert tasks(repo.namespace, STOCK) == ["t"]


def test_only_examples_whose_tools_the_asker_has_are_found(repo):
    offer(repo, STOCK, "bare", code="list_lamps()", log=[call("list_lamps")])
    offer(
        repo, STOCK, "dotted", code="async () => x ? lamps.list() : lamps.count()", log=[call("lamps.list")]
    )
    unlogged = (
        "async () => { const { rows } = await db.query(1); return Math.max(rows.map((r) => r.n.at(0))); }"
    )
    offer(repo, STOCK, "unlogged", code=unlogged)
    for tools, fitting in [
        (None, "bare dotted unlogged"),
        ([], ""),
        (["list_lamps", "lamps.list"], "bare"),
        (["tools.list_lamps", "db"], "bare unlogged"),
        (["lamps.list", "lamps.count", "other.list_lamps", "db.insert"], "dotted"),
    ]:
        assert sorted(tasks(repo.namespace, STOCK, tools=tools)) == fitting.split()


@pytest.mark.parametrize(
    ("code", "language", "log"),
    [
        ("if not price(1): list_lamps()", "python", [call("price", {}, 1)]),
        ('print(f"{list_lamps()} for (some)")', "python", []),
        ("async () => `${await lamps.list_lamps()}`", "js", []),
        ("async () => lamps?.list_lamps()", "js", []),
    ],
)
def test_a_tool_is_needed_wherever_the_code_calls_it(repo, code, language, log):
    offer(repo, STOCK, "t", code=code, language=language, log=log)
    assert tasks(repo.namespace, STOCK, tools=["price"]) == []
    assert tasks(repo.namespace, STOCK, tools=["price", "list_lamps"]) == ["t"]


def test_another_frameworks_example_is_shown_by_its_calls_or_not_at_all(repo):
    log = [call("list_lamps", {"wax": "red"}, [{"id": 1}])]
    offer(repo, STOCK, "calls", code="final_answer(len(list_lamps(wax='red')))", language="python", log=log)
    offer(repo, STOCK, "no calls", code="final_answer(2)", language="python")
    own = prompt(repo.namespace, STOCK, language="python", sandbox="smolagents")
    assert own.count("final_answer(") == 2
    for asker in ({"language": "python", "sandbox": "pydantic-ai"}, {"language": "js"}):
        other = prompt(repo.namespace, STOCK, **asker)
        assert "final_answer" not in other and other.count("### ") == 1
        assert 'list_lamps({"wax":"red"}) returned [{"id":"<number>"}]' in other


def test_a_prompt_fits_its_budget_and_its_trailer_names_what_it_shows(repo):
    for number in range(3):
        offer(repo, STOCK, str(number), code=f"step{number}()\n" * 200)
    found = [*map(ScoredExample.model_validate, result(search(repo.namespace, STOCK)))]
    for budget, count in [(0, 0), (300, 0), (1000, 1), (3000, 1), (4500, 2), (16_000, 3)]:
        text, [refs] = render_examples(found, budget=budget), examples_trailer(found, budget=budget).values()
        assert len(text) <= budget and text.count("### ") == refs.count("@") == count
