"""A search by error: what it finds, and that its text follows the rules for examples."""

import json

import pytest

from artifacts_server.client import render_examples
from artifacts_server.server.features.examples.mends import read_error
from artifacts_server.wire import error_kinds
from artifacts_server.wire.examples import ScoredExample
from artifacts_server.wire.prompts import without_examples
from tests.support.server import Namespace, error, result, wait_until

FAILING = """await db.query("SELECT nme FROM customers WHERE email = 'maria.lopez@example.com'")"""
LOOKING = """await db.columns("customers")"""
MENDED = FAILING.replace("nme", "full_name")
NO_COLUMN = "OperationalError: no such column: {}".format
MYSQL = 'OperationalError: (1054, "{}")'
SNOWFLAKE = "000904 (42000): SQL compilation error: error line 1 at position 7\n{}"
PYDANTIC = "1 validation error for Search\nquery\n  {} [type=any, input_value={}]"
NPM = "Exit code 1\nnpm error {}\nnpm error A complete log of this run can be found in: /tmp/1.log".format
MAKE = "Exit code 2\n{}\nmake: *** [Makefile:2: all] Error 1".format
PYTEST = "Exit code 1\n== test session starts ==\nE   {}\nFAILED t.py::test_a\n== 1 failed in 0.1s ==".format
CARGO = "   Compiling x v0.1\nerror[E0382]: borrow of moved value: `a`"
NO_NAME, NO_TOTAL = NO_COLUMN("nme"), NO_COLUMN("totl")


def session(repo, name="s", cause=NO_NAME, steps=(LOOKING, MENDED, "await mail.send(report)"), **last):
    shared = {
        "session": name,
        "question": "What is the name of maria.lopez@example.com?",
        "language": "python",
    }
    shas = [repo.record(id=f"{name}-failed", code=FAILING, status="error", error=cause, **shared)]
    shas += [repo.record(id=f"{name}-{number}", code=code, **shared) for number, code in enumerate(steps)]
    offer = {"scope": "sql", "task": name, "question": shared["question"]}
    return [*shas, repo.record(code="1", **{"answer": "Maria Lopez", "example": offer} | shared | last)]


def search(namespace, met=NO_TOTAL, token=None, **fields):
    return result(
        namespace.request("POST", "/examples/search", token, json={"scope": "sql", "error": met, **fields})
    )


def judge(repo, sha, verdict):
    result(repo.request("PUT", f"/runs/{sha}/verdict", json={"verdict": verdict}))


def test_it_shows_the_step_that_failed_and_those_that_mended_it(repo):
    shas = session(repo)
    [found] = search(repo.namespace, question="What did order 7 cost?", min_score=0.35)
    assert found["error"] == NO_COLUMN("*") and found["steps"] == shas[:3] and 0 < found["confidence"] < 1
    places = [
        found["code"].index(each)
        for each in ("no such column", "SELECT nme", "db.columns", "SELECT full_name")
    ]
    assert places == sorted(places) and "mail.send" not in found["code"]
    assert "maria" not in json.dumps(found).lower() and found["code"].count("<email_1>") == 2
    assert "<email_1>" in found["question"]

    text = render_examples([ScoredExample.model_validate(found)])
    assert text.startswith("## How other agents got past this error")
    assert without_examples(f"Before\n{text}\nAfter") == "Before\n\nAfter"
    arguments = ["example", "search", repo.namespace.name, "--scope", "sql", "--prompt"]
    assert repo.server.cli(*arguments, "--error", NO_COLUMN("x")).stdout == text

    assert (
        search(repo.namespace, "OperationalError: no such table: orders")
        == search(repo.namespace, "Error")
        == []
    )
    [plain] = search(repo.namespace, None, question="What is the name of bob@example.com?")
    assert plain["error"] is None and "nme" not in plain["code"]
    assert error(repo.namespace.request("POST", "/examples/search", json={"scope": "sql"}))[0] == 400


def test_the_closest_error_comes_first_and_people_in_it_are_values(repo):
    session(repo, "a", "Customer Maria Lopez has no order 4417")
    session(repo, "b", "Customer Maria Lopez has no order 9021", ["await db.open(9021)"])
    found = search(repo.namespace, "Customer Hans Schmidt has no order 4417")
    assert [each["task"] for each in found] == ["a", "b"] and "Lopez" not in json.dumps(found)


def test_only_a_session_that_went_on_to_succeed_is_shown(repo):
    session(repo, "gave-up", answer="I could not find the customer.")
    judge(repo, session(repo, "wrong")[-1], "wrong")
    judge(repo, session(repo, "wrong-mend")[2], "wrong")
    session(repo, "not-offered", example=None)
    assert search(repo.namespace) == []
    shas = session(repo, "good")
    judge(repo, shas[0], "wrong")
    assert [each["task"] for each in search(repo.namespace)] == ["good"]
    assert search(repo.namespace, verified=True) == search(repo.namespace, exclude_task="good") == []
    assert search(repo.namespace, tools=["mail"]) == [] != search(repo.namespace, tools=["db"])
    judge(repo, shas[-1], "right")
    assert [each["confidence"] for each in search(repo.namespace, verified=True)] == [1]
    other = repo.mint("append", examples=["other"])
    refused = repo.namespace.request(
        "POST", "/examples/search", other, json={"scope": "sql", "error": "KeyError: 1"}
    )
    assert refused.status_code == 403


def test_an_error_that_the_session_ends_with_was_not_got_past(repo):
    deploy = {"method": "Bash", "args": "deploy", "error": "error: quota exceeded"}
    log = [deploy, {"method": "Bash", "args": "cat log", "result": "x"}, deploy]
    for task, calls in (("stuck", log), ("mended", [*log, {"method": "Bash", "args": "free", "result": ""}])):
        repo.record(
            code=None, log=calls, answer="See.", example={"scope": "sql", "task": task, "question": "Go"}
        )
    assert [each["task"] for each in search(repo.namespace, deploy["error"])] == ["mended"]


def test_direct_calls_are_mended_too(repo):
    def call(command, **ending):
        return {
            "connector": "tools",
            "method": "Bash",
            "args": {"command": command},
            "via": "direct",
            **ending,
        }

    failure = "Exit code 1\n== ERRORS ==\nE   ModuleNotFoundError: No module named '{}'\n1 error".format
    log = [
        call("ls", result="a"),
        call("pytest -q", error=failure("yaml")),
        call("pip install pyyaml", result="ok"),
    ]
    log += [call("pytest -q", result="passed"), call("git push", result="")]
    repo.record(
        code=None,
        log=log,
        answer="They pass.",
        example={"scope": "sql", "task": "t", "question": "Run the tests"},
    )
    [found] = search(repo.namespace, failure("toml"))
    assert found["code"].count("pytest -q") == 2 and "pip install pyyaml" in found["code"]
    assert "git push" not in found["code"] and '"ls"' not in found["code"]
    assert search(repo.namespace, "Exit code 1\ncat: x: No such file or directory") == []


def test_lineage_and_the_holdout_apply(repo):
    session(repo)
    [found] = search(repo.namespace, repo="asker", session="one")
    sha = repo.namespace.repo("asker").record(session="one")
    assert [each["sha"] for each in result(repo.namespace.get(f"/examples/{found['id']}/descendants"))] == [
        sha
    ]
    result(repo.namespace.request("PUT", "/scopes/sql", json={"holdout": 0.5, "values": "shown"}))
    answers = [search(repo.namespace, repo="asker", session=f"s{number}") for number in range(30)]
    assert [] in answers and MENDED in next(filter(None, answers))[0]["code"]


@pytest.mark.parametrize("purged", [{"text": "SELECT nme"}, {"run": "s-failed"}])
def test_a_purge_reaches_it(new_server, purged):
    repo = Namespace(server := new_server()).repo()
    session(repo)
    assert "SELECT nme" in search(repo.namespace)[0]["code"]
    result(repo.request("POST", "/purge", json={**purged, "confirm": True}))
    assert "SELECT nme" not in json.dumps(search(repo.namespace))
    wait_until(lambda: not server.files_holding("SELECT nme"))


def test_it_follows_a_merge_and_outlasts_its_runs(new_server):
    repo = Namespace(server := new_server(event_retention_days=1 / 86_400)).repo()
    repo.record()
    session(fork := repo.fork("fork"))
    result(repo.merge("main", source_repo=fork.name))
    result(fork.request("DELETE"))
    repo.record()
    result(repo.namespace.request("PUT", "/limits", json={"keep_runs_days": 1e-9}))
    wait_until(lambda: len(result(repo.get("/runs"))) <= 1)
    [found] = search(repo.namespace)
    assert found["repo"] == repo.name and "SELECT full_name" in found["code"]
    result(repo.namespace.request("PUT", "/scopes/sql", json={"values": "shown"}))
    assert "maria" not in json.dumps(search(repo.namespace))
    server.cli("check", **server.environment)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("KeyError: 'sofa'", "Code execution failed at line 'price(1)' due to: KeyError: 'chair'"),
        (
            "Exit code 1\ncat: lamps: No such file or directory",
            "Exit code 1\ncat: a/b.c: No such file or directory",
        ),
        ("ERROR: column o.totl does not exist", 'ERROR: column "nme" does not exist'),
        ("TypeError: x is not a function", "Code execution failed: TypeError: lamps.get is not a function"),
        (
            "Exit code 2\nls: cannot access 'a': No such file",
            "Exit code: 1\nok\nls: cannot access 'b/c': No such file\nbye",
        ),
        (
            'Traceback (most recent call last):\n  File "a.py"\nValueError: bad id 7',
            "Error: ValueError: bad id 12.",
        ),
        (MYSQL.format("Unknown column 'a.x' in 'field list'"), MYSQL.format("Unknown column 'y' in 'on'")),
        ("Unrecognized name: user_pseudo at [3:5]", "Unrecognized name: day at [7:15]"),
        ("Table shop:ds.lamps was not found", "Table other:data.sales was not found"),
        ("connect ECONNREFUSED 127.0.0.1:5432", "connect ECONNREFUSED 10.0.0.4:6379"),
        ("User maria@example.com not found", "User 4711 not found"),
        ("permission denied, mkdir /home/ada/x", "permission denied, mkdir /srv/x"),
        ("Заказ АБ123 не найден", "Заказ ВГ456 не найден"),
        ("<tool_use_error>File has not been read yet.</tool_use_error>", "File has not been read yet."),
        ("Bad row {'state': 'HIV positive'} in debt", "Bad row {'state': 'flu'} in debt"),
        (CARGO, f"Exit code 101\n{CARGO}"),
        (NPM("code E404\nnpm error 404 Gone"), "npm error code E404\nnpm error 404 Gone"),
        ("\x1b[31mTypeError\x1b[0m: bad input", "TypeError: bad input"),
        ("用户'张三'的订单8不存在", "用户'李四'的订单120不存在"),
        ("KeyError: 'Price of one unit'", "KeyError: 'sofa'"),
        (PYDANTIC.format("Field required", "{'a': 1}"), PYDANTIC.format("Field required", "{'b': []}")),
    ],
)
def test_errors_that_are_one(one, other):
    assert error_kinds.to_match(one) == error_kinds.to_match(other) != ""
    assert read_error(one).key == read_error(other).key != 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (MYSQL.format("Unknown column 'x' in 'on'"), MYSQL.format("Table 'x' doesn't exist")),
        ('ApiError: "the customer is archived"', 'ApiError: "the card was declined"'),
        (NPM("code ERESOLVE\nnpm error ERESOLVE unable to resolve"), NPM('Missing script: "build"')),
        (MAKE("a.c: undefined reference to `sqrt'"), MAKE("./lint\nline too long")),
        (PYTEST("fixture 'db' not found"), PYTEST("Failed: DID NOT RAISE")),
        ("\x1b[31mTypeError\x1b[0m: bad input", "\x1b[31mRangeError\x1b[0m: bad input"),
        ('{"error": {"message": "card was declined"}}', '{"error": {"message": "rate is too high"}}'),
        ("Exit code 1\nBuild failed: the disk is full", "Exit code 1\ntime: missing unit in duration"),
        ("订单8不存在", "余额不足100元"),
        (SNOWFLAKE.format("invalid identifier 'X'"), SNOWFLAKE.format("Division by zero")),
        (PYDANTIC.format("Field required", 1), PYDANTIC.format("Input should be a valid string", 1)),
    ],
)
def test_errors_that_differ(one, other):
    assert len({read_error(one).key, read_error(other).key, 0}) == 3


@pytest.mark.parametrize(
    "vague", ["", "Exit code 1", "Error: 'x'", "Shell command failed", "It failed", PYTEST("assert 1 == 2")]
)
def test_errors_that_say_nothing(vague):
    assert error_kinds.to_match(vague) == ""
