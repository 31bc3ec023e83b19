import json

import pytest

from tests.server.features.runs.test_ingest import CASES
from tests.support.protocol import ACCEPTED, ZERO, blob, commit, oid, pack, push, push_objects, tree
from tests.support.server import error, result

MAIN = "refs/heads/main"


def ids(place, token=None, **query):
    return [run["execution_id"] for run in result(place.get("/runs", token, **query))]


def commit_run(work, execution_id, status="completed", subject="Pushed\n\n", **files):
    files = {"run.js": f"// {execution_id} {status} {next(work._numbers)}\n", **files}
    return work.commit(files, f"{subject}Codemode-Execution: {execution_id}\nCodemode-Status: {status}")


def test_a_run_reads_back_by_id_ref_or_commit(repo):
    call = {"seq": 0, "connector": "lamps", "args": {"text": "\ud800\u2028"}}
    fields = {"id": "a/b c", "log": [call], "result": 2**70, "logs": ["hi"], "updatedAt": 1791800060123}
    sha = repo.record(intent="Count", trailers={"Note": "x"}, **fields)
    for name in ("a%2Fb%20c", sha, sha[:7], "main", "HEAD", "refs/heads/main"):
        assert {key: value for key, value in result(repo.get(f"/runs/{name}")).items() if value} == {
            "repo": repo.name,
            "sha": sha,
            "execution_id": "a/b c",
            "status": "completed",
            "intent": "Count",
            "at": "2026-10-12T10:14:20.123Z",
            "language": "js",
            "code": "async () => 1\n",
            "calls": [call],
            "result": {"status": "completed", "result": 2**70, "logs": ["hi"]},
            "trailers": {"codemode-execution": "a/b c", "codemode-status": "completed", "note": "x"},
            "message": "Count\n\nCodemode-Execution: a/b c\nCodemode-Status: completed\nNote: x\n",
        }
    undone = repo.record(**fields, status="rolled_back")
    assert result(repo.get("/runs/a%2Fb%20c"))["sha"] == undone
    for name in ("nothing", "0" * 40, "%00", "%ff", "main~2"):
        assert error(repo.get(f"/runs/{name}")) == (404, 10200)


def test_the_deepest_run_reads_back(repo):
    deep = json.loads("[" * 200 + "]" * 200)
    assert result(repo.get(f"/runs/{repo.record(result=deep)}"))["result"]["result"] == deep


def test_lists_filter_page_and_show_only_what_the_token_covers(namespace):
    ada, bob = namespace.repo("ada"), namespace.repo("bob")
    ada.record(id="1", connectors=["lamps", "history"], updatedAt=1000)
    bob.record(id="2", status="error", log=[{"connector": "shop"}], updatedAt=4000)
    ada.record(id="3", connectors=["lamps2"], updatedAt=3000)
    ada.record(id="4", updatedAt=2000)
    assert (ids(ada), ids(namespace)) == (["4", "3", "1"], ["2", "3", "4", "1"])
    assert ids(namespace, status="error") == ids(namespace, connector="shop") == ["2"]
    assert ids(ada, connector="lamps") == ["1"]
    assert ids(namespace, bob.mint("read")) == ids(namespace, namespace.mint("b*", "read")) == ["2"]
    for place, rest in ((ada, ["1"]), (namespace, ["4", "1"])):
        cursor = place.get("/runs", limit=2).json()["result_info"]["cursor"]
        assert ids(place, cursor=cursor) == rest
    bob.request("DELETE")
    assert "2" not in ids(namespace)


def test_search_finds_a_run_at_once_by_any_of_its_text(repo):
    repo.record(id="intent", intent="Count flowing lamps")
    repo.record(id="code", code="//x\nconst café = wall.page(3)")
    repo.record(id="call", log=[{"args": "first\nsecond"}], result={"sku": "AB-123"})
    repo.record(id="failed", status="error", error="Kaboom happened")
    repo.namespace.repo("other").record(id="other", intent="lamps")
    found = {"lamp COUNT": "intent", "cafe": "code", "wall.page(": "code", "second": "call", "AB-123": "call"}
    for words, execution_id in {**found, "kaboom": "failed"}.items():
        assert ids(repo, search=words) == [execution_id]
    assert ids(repo.namespace, search="lamps") == ["other", "intent"]
    for words in ("lamps OR kaboom", '"', "*", "NEAR(", "text:lamps", "'; DROP TABLE runs; --"):
        assert ids(repo, search=words) == []


def test_a_batch_is_ordered_and_all_or_none(repo, git):
    def send(*records):
        return repo.request("POST", "/runs/batch", content=json.dumps({"runs": records}))

    records = [json.loads(case["request"]) for case in CASES[:3]]
    commits = [case["commit"] for case in CASES[:3]]
    assert [each["sha"] for each in result(send(*records[:2], records[0]), 201)] == [*commits[:2], commits[0]]
    for bad, status in (({"result": "other"}, 409), ({"status": "odd"}, 400), ({"id": " "}, 400)):
        refused = send(records[2], records[0] | bad)
        assert refused.status_code == status
        assert refused.json()["errors"][0]["source"]["pointer"].startswith("/runs/1")
    assert git.refs(repo) == {MAIN: commits[1]}
    assert [each["sha"] for each in result(send(*records), 201)] == commits
    assert result(send(*records), 200) and result(send(), 200) == []
    git.verified_clone(repo)


def test_pushed_runs_are_listed_like_any_other(repo, git):
    work = git.init()
    first = commit_run(work, "one", **{"calls.jsonl": '{"seq":0}\n\nnot json\n', "result.json": "[1e999]"})
    work.commit({"answer.json": "{}"}, f"Answer t1: 42\n\nCodemode-Final: {first}")
    commit_run(work, "one")
    commit_run(work, "bare", subject="")
    work.commit(None, "Codemode-Execution: quoted\nCodemode-Status: completed\n\nOnly prose here.")
    work.commit(None, "x\n\nCodemode-Execution: forged\nCodemode-Status: error\nCodemode-Status: completed")
    work("push", repo.remote(), "main")
    listed = [(run["execution_id"], run["status"], run["intent"]) for run in result(repo.get("/runs"))]
    assert listed == [
        ("forged", "error", "x"),
        ("bare", "completed", "codemode run"),
        ("one", "completed", "Pushed"),
    ]
    one = result(repo.get("/runs/one"))
    assert (one["sha"], one["calls"], one["result"]) == (first, [{"seq": 0}, "not json"], "[1e999]")
    assert ids(repo, search="pushed") == ["one"]


@pytest.mark.parametrize("who", [b"A <a@b> 99999999999999999 +0000", b"A"])
def test_a_pushed_run_may_have_no_files_and_any_date(repo, who):
    root = tree((b"120000", b"run.js", link := blob(b"elsewhere")))
    text = b"\xff\n\nCodemode-Execution: odd\nCodemode-Status: error\n"
    assert push_objects(repo, [commit(root, who=who, text=text), root, link]) == ACCEPTED
    odd = result(repo.get("/runs/odd"))
    assert (odd["code"], odd["calls"], odd["result"], odd["intent"]) == (None, [], None, "\ufffd")


def test_a_retry_recognises_its_pushed_commit(repo, git):
    record = json.loads(CASES[0]["request"])
    sha = repo.record(**record)
    mirror = repo.namespace.repo("mirror")
    git.clone(repo)("push", mirror.remote(), "main")
    assert result(mirror.post_run(**record), 200)["sha"] == sha
    assert mirror.post_run(**record | {"result": "other"}).status_code == 409


def test_runs_follow_what_the_refs_reach(repo, git):
    first, second, third = (
        repo.record(id=name, intent=f"about {name}") for name in ("first", "second", "third")
    )
    assert ids(repo, search="third") == ["third"]
    push(repo, [(ZERO, second, "refs/tags/kept"), (third, first, MAIN)], pack([]))
    assert (ids(repo), ids(repo, search="third")) == (["second", "first"], [])
    push(repo, [(second, ZERO, "refs/tags/kept")], pack([]))
    assert ids(repo) == ["first"]
    again = repo.record(id="third", intent="about third")
    assert git.refs(repo) == {MAIN: again}
    push(repo, [(again, third, MAIN)], pack([]))
    assert ids(repo) == ["third", "second", "first"]
    assert result(repo.get("/runs/third"))["sha"] == third


def test_a_ref_that_is_refused_brings_no_runs(repo):
    start = repo.record(id="start")
    root = tree()
    side = commit(root, text=b"x\n\nCodemode-Execution: refused\nCodemode-Status: error\n")
    report = push(
        repo, [(ZERO, oid(side), f"{MAIN}/clash"), (ZERO, start, "refs/tags/fine")], pack([side, root])
    )
    assert report[2] == "ok refs/tags/fine" and ids(repo) == ["start"]
