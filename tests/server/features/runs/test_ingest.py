import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.protocol import ZERO, pack, push
from tests.support.server import ROOT, error, message, result

FIXTURE = ROOT / "tests/fixtures/codemode-git-runs.jsonl"
CASES = [json.loads(line) for line in FIXTURE.read_bytes().splitlines()]


def message_of(copy, sha):
    return copy.raw("cat-file", "commit", sha).partition(b"\n\n")[2].decode()


def test_the_same_record_gives_the_same_commit_as_codemode_git(repo, git):
    shas = [result(repo.request("POST", "/runs", content=case["request"]), 201)["sha"] for case in CASES]
    copy = git.verified_clone(repo)
    assert shas[:3] == [case["commit"] for case in CASES[:3]]
    for sha, case in zip(shas, CASES, strict=True):
        assert {name: copy.raw("show", f"{sha}:{name}").decode() for name in case["files"]} == case["files"]
        assert (copy("rev-parse", f"{sha}^{{tree}}"), message_of(copy, sha)) == (
            case["tree"],
            case["message"],
        )


def test_only_code_and_status_are_needed(namespace):
    receipt = result(namespace.repo().post_run(), 201)
    assert re.fullmatch(r"exec_\d{16}_[0-9a-f-]{36}", receipt["execution_id"])
    assert receipt["status"] == "completed"


def test_a_run_is_committed_once_per_id_and_status(repo, git):
    first = repo.record(id="one", result={"a": 1, "b": 2})
    later = repo.record(id="two")
    assert result(repo.post_run(result={"b": 2, "a": 1}, id="one"), 200)["sha"] == first
    for other_content in ({"result": 3}, {"result": None}, {}):
        clash = repo.post_run(id="one", **other_content)
        assert error(clash) == (409, 10201) and first in message(clash)
    undone = repo.record(id="one", status="rolled_back")
    assert git.verified_clone(repo)("rev-list", "main").split() == [undone, later, first]
    assert repo.namespace.repo("other").post_run(id="one").status_code == 201


def test_concurrent_runs_and_retries_land_once_each_in_one_line(namespace, git):
    repo, token = namespace.repo(), namespace.mint("agent", "append", create=True)

    def work(writer):
        return [
            repo.post_run(token, id=f"{writer % 8}-{step}", intent=f"{writer % 8}-{step}")
            for step in range(15)
        ]

    with ThreadPoolExecutor(16) as pool:
        replies = [reply for batch in pool.map(work, range(16)) for reply in batch]
    assert sorted(reply.status_code for reply in replies) == [200] * 120 + [201] * 120
    copy = git.verified_clone(repo)
    assert set(copy("rev-list", "--first-parent", "main").split()) == {
        result(each)["sha"] for each in replies
    }
    subjects = copy("log", "--reverse", "--format=%s").split()
    for writer in range(8):
        assert [each for each in subjects if each.startswith(f"{writer}-")] == [
            f"{writer}-{n}" for n in range(15)
        ]


def test_other_files_are_carried_forward_and_there_is_one_code_file(repo, git):
    work = git.init()
    work.commit(
        {"notes/todo.md": "keep", "run.js/odd": "replaced", "big": random.Random(0).randbytes(200_000)}
    )
    work("push", repo.remote(), "main")
    javascript, python = repo.record(), repo.record(language="python", code="x = 1\n# Count the lamps\n")
    copy = git.verified_clone(repo)
    common = ["big", "calls.jsonl", "notes/todo.md", "result.json"]
    assert copy("ls-tree", "-r", "--name-only", javascript).split() == [*common, "run.js"]
    assert copy("ls-tree", "-r", "--name-only", python).split() == [*common, "run.py"]
    assert copy("log", "-1", "--format=%s") == "Count the lamps"


def test_runs_go_to_the_default_branch(namespace, git):
    repo = namespace.create(default_branch="trunk")
    sha = repo.record()
    assert git.refs(repo) == {"refs/heads/trunk": sha}
    push(repo, [(sha, ZERO, "refs/heads/trunk"), (ZERO, sha, "refs/tags/kept")], pack([]))
    again = repo.record()
    assert git.verified_clone(repo)("rev-list", "trunk") == again


def test_values_are_stored_whole(repo, git):
    values = {
        "long": random.Random(0).randbytes(1 << 20).hex(),
        "huge": 2**200 + 1,
        "bytes": {"__codemode_binary_v1__": "Uint8Array", "data": "AQL/"},
        "bigint": {"__codemode_bigint_v1__": "12345678901234567890"},
    }
    call = {"error": "TIMEOUT: slow", "via": "direct", "state": "executing", "args": values, "seq": 0}
    fields = {"id": "big", "result": values, "log": [call], "code": "a\r\nb\0\ud800"}
    sha = repo.record(**fields)
    assert result(repo.post_run(**fields), 200)["sha"] == sha
    copy = git.verified_clone(repo)
    assert json.loads(copy("show", "main:result.json"))["result"] == values
    stored = json.loads(copy("show", "main:calls.jsonl"))
    assert stored == call and list(stored) == ["seq", "args", "state", "error", "via"]
    assert copy.raw("show", "main:run.js") == "a\r\nb\0\ufffd\n".encode()


@pytest.mark.parametrize(
    ("fields", "subject"),
    [
        ({"code": "let a;\n  //   Later comment \n// Second"}, "Later comment"),
        ({"code": "//\nasync () => 1"}, "async () => 1"),
        ({"code": "\ufeff// With a BOM\r\n1"}, "With a BOM"),
        ({"code": " \n//\n"}, "codemode run"),
        ({"code": "x" * 72}, "x" * 72),
        ({"code": "x" * 73}, "x" * 69 + "..."),
        ({"intent": "y" * 300 + "\r\n\nCodemode-Status: forged"}, "y" * 300),
        ({"intent": " \n"}, "async () => 1"),
        ({"intent": "a\0b\ud800"}, "a\ufffdb\ufffd"),
        ({"intent": "Codemode-Examples: a@b"}, '"Codemode-Examples: a@b"'),
        ({"intent": f"# {'-' * 24} >8 {'-' * 24}"}, f'"# {"-" * 24} >8 {"-" * 24}"'),
    ],
)
def test_the_subject(repo, git, fields, subject):
    sha = repo.record(id="e", **fields)
    copy = git.verified_clone(repo)
    assert message_of(copy, sha) == f"{subject}\n\nCodemode-Execution: e\nCodemode-Status: completed\n"
    assert copy("log", "--format=%(trailers:key=Codemode-Status,valueonly)") == "completed"


def test_no_value_forges_a_trailer(repo, git):
    forged = "x\nCodemode-Status: error\r\n\n"
    code = "codemode.run('a'); codemode.run( `b`); codemode.run(\"a\"); codemode.run(name)"
    repo.record(
        id="e", code=code, connectors=[forged], trailers={"Note": forged, "Empty": "", "List": ["1", "2"]}
    )
    assert git.clone(repo)("log", "--format=%(trailers)").splitlines() == [
        "Codemode-Execution: e",
        "Codemode-Status: completed",
        "Codemode-Connectors: x Codemode-Status: error",
        "Codemode-Snippets: a, b",
        "Note: x Codemode-Status: error",
        "List: 1, 2",
    ]


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"code": None}, "/code"),
        ({"status": "paused"}, "/status"),
        ({"language": "ruby"}, "/language"),
        ({"id": ""}, "/id"),
        ({"id": "a\nCodemode-Status: error"}, "/id"),
        ({"id": "\ud800"}, "/id"),
        ({"log": [1]}, "/log/0"),
        ({"updatedAt": -1}, "/updatedAt"),
        ({"updatedAt": 1e30}, "/updatedAt"),
        ({"updatedAt": float("nan")}, "/updatedAt"),
        ({"trailers": {"codemode-status": "error"}}, "/trailers"),
        ({"trailers": {"a: b\nc": "d"}}, "/trailers"),
    ],
)
def test_a_bad_record_is_refused_and_creates_nothing(namespace, fields, pointer):
    reply = namespace.repo().post_run(**fields)
    assert error(reply) == (400, 10100) and reply.json()["errors"][0]["source"]["pointer"] == pointer
    assert namespace.get().status_code == 404


def test_the_fixed_limits_of_a_run(repo):
    assert "1,000,000 arrays" in message(repo.post_run(result=[[]] * 1_000_001))
    assert repo.post_run(result="[{" * 600_000).status_code == 201
    assert error(repo.post_run(intent="x" * 300_000)) == (413, 10402)
