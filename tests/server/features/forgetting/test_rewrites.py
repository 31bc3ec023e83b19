import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import protocol
from tests.support.protocol import ACCEPTED, ZERO, oid, one_commit, push_objects
from tests.support.server import Namespace, error, message, result, wait_until

SECRET = 'hunter2zebracode"é\\tail'


def rewrite(repo, verb, token=None, **fields):
    return repo.request("POST", f"/{verb}", token, json={"confirm": True, **fields})


def run_ids(repo, **query):
    return [each["execution_id"] for each in result(repo.get("/runs", **query))]


def everything(copy):
    return copy.raw("cat-file", "--batch-all-objects", "--batch")


@pytest.fixture
def own(new_server):
    return Namespace(new_server()).create()


@pytest.mark.one_machine
def test_a_text_is_gone_from_everywhere(own, git):
    repo, namespace = own, own.namespace
    clean = repo.record(id="clean")
    example = {"scope": "s", "task": "kept", "question": "How many?"}
    leaky = result(
        repo.post_run(
            id="leaky",
            code=f"// hunter {'x' * 43} {SECRET} and more",
            result={"key": SECRET},
            example=example,
        )
    )
    repo.record(id="asked", example={**example, "task": "other", "question": f"Is {SECRET} valid?"})
    child = namespace.repo("child").record(trailers={"Codemode-Examples": f"agent@{leaky['sha'][:12]}"})
    copy = git.clone(repo)
    noise = random.Random(0).randbytes(600_000)
    copy.commit({"deep/er/big": noise + SECRET.encode() + noise, "fine": "fine"}, f"Add {SECRET}")
    copy("tag", "-a", "v1", "-m", f"With {SECRET}")
    copy("push", "--tags", "origin", "main")
    hidden = one_commit(b"force-pushed " + SECRET.encode())
    push_objects(repo, hidden, ref="refs/heads/gone")
    repo.request("DELETE", "/refs/gone")
    repo.request("PATCH", json={"description": f"Uses {SECRET}"})
    assert run_ids(repo, search="hunter2zebracode") == ["leaky"]
    for _ in range(3):
        git.clone(repo)

    before = git.refs(repo)
    preview = result(rewrite(repo, "purge", text=SECRET, confirm=False))
    assert (preview["applied"], preview["commits_changed"], git.refs(repo)) == (False, 3, before)
    assert "Commit ids will change" in preview["warning"]
    done = result(rewrite(repo, "purge", text=SECRET))
    assert done["erased"] and done["refs"] == preview["refs"]

    mirror = git.verified_clone(repo)
    assert {ref["name"]: ref["after"] for ref in done["refs"]} == git.refs(repo)
    assert b"hunter2" not in everything(mirror) + everything(git.at(repo.bare))
    assert mirror("rev-list", "main").split()[-1] == clean
    assert repo.read("deep/er/big", "v1") == noise + b"[REDACTED]" + noise
    assert error(repo.get(f"/blob/{oid(hidden[2])}")) == (404, 10200)
    assert (run_ids(repo), run_ids(repo, search="hunter2zebracode"), run_ids(repo, search="more")) == (
        ["asked", "leaky", "clean"],
        [],
        ["leaky"],
    )
    [found] = result(
        namespace.request("POST", "/examples/search", json={"scope": "s", "question": "How many?"})
    )
    assert (
        found["sha"] == result(repo.get("/runs/leaky"))["sha"] != leaky["sha"]
        and "[REDACTED]" in found["code"]
    )
    assert [each["sha"] for each in result(namespace.get(f"/examples/{found['id']}/descendants"))] == [child]
    assert not result(namespace.get("/events", repo="agent", type="pushed"))
    assert [
        path for path in repo.server.data.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ] == []
    assert len(list(repo.server.data.glob(".state/packs/*.pack"))) == 1
    assert error(rewrite(repo, "purge", text=SECRET)) == (404, 10200)
    repo.server.cli("check")


def test_forks_that_hold_it_are_listed_and_untouched(namespace, git):
    repo = namespace.create("a-parent")
    repo.record()
    repo.fork("a-early")
    sha = repo.record(code=SECRET)
    fork = repo.fork("a-late")
    fork.fork("b-grandchild")
    assert result(rewrite(repo, "purge", text=SECRET, confirm=False))["forks"] == [
        fork.full_name,
        f"{namespace.name}/b-grandchild",
    ]
    done = result(rewrite(repo, "purge", namespace.mint("a-*", "admin"), text=SECRET))
    assert (done["forks"], done["hidden_forks"]) == ([fork.full_name], 1)
    assert (
        git.verified_clone(fork)("rev-parse", "main")
        == result(fork.get("/runs", search="hunter2zebracode"))[0]["sha"]
        == sha
    )


def test_a_run_is_purged_with_what_later_commits_inherited(repo, git):
    first = repo.record(id="first", code="first")
    repo.record(id="bad", code="leak", language="python")
    repo.record(id="bad", code="leak", language="python", status="rolled_back")
    result(repo.commit({"note": "kept"}))
    repo.record(id="last", code="last")
    assert result(rewrite(repo, "purge", run="bad"))["commits_removed"] == 2
    mirror = git.verified_clone(repo)
    assert b"leak" not in everything(mirror) and run_ids(repo) == ["last", "first"]
    assert (mirror("rev-parse", "main~2"), repo.read("note")) == (first, b"kept")
    result(rewrite(repo, "purge", run="HEAD"))
    assert run_ids(repo) == ["first"]


def test_the_only_run_can_be_purged(repo, git):
    repo.record(id="only")
    assert result(rewrite(repo, "purge", run="only"))["refs"][0]["after"] is None
    assert (git.refs(repo), result(repo.get())["size"]) == ({}, 0)
    assert repo.record() == git.clone(repo)("rev-parse", "HEAD")


def test_trim_frees_a_full_repo(new_server, git):
    repo = Namespace(new_server(max_repo_bytes=1_000_000)).create()
    chance = random.Random(0)
    result(repo.commit({"kept": "file"}))
    repo.request("POST", "/refs", json={"name": "refs/tags/old"})
    for number in range(100):
        if not repo.post_run(id=str(number), result=chance.randbytes(100_000).hex()).is_success:
            break
    assert "--yes" in repo.server.cli("repo", "trim", repo.full_name, "--keep=2", check=False).stderr
    done = repo.server.cli("repo", "trim", repo.full_name, "--keep=2", "--yes", "--json")
    assert "Commit ids will change" in done.stderr and "deletes refs/tags/old" in done.stderr
    assert json.loads(done.stdout)["size"] < 300_000
    repo.record(id="next", result=chance.randbytes(100_000).hex())
    assert run_ids(repo) == ["next", str(number - 1), str(number - 2)]
    assert (git.verified_clone(repo)("rev-list", "--count", "--all"), repo.read("kept")) == ("3", b"file")


def test_refusals_change_nothing(repo, git):
    sha = repo.record(code="a secret-branch, ACTED] and so on")
    repo.request("POST", "/refs", json={"name": "secret-branch"})
    assert (
        error(rewrite(repo, "purge", repo.mint("write"), run=sha))
        == error(rewrite(repo, "trim", repo.mint("write"), keep=1))
        == (403, 10003)
    )
    assert {
        error(rewrite(repo, "purge", **fields))
        for fields in ({}, {"text": "a "}, {"text": "abcdef", "run": sha})
    } == {(400, 10100)}
    assert "delete the ref first" in message(rewrite(repo, "purge", text="secret-branch"))
    assert "nothing was changed" in message(rewrite(repo, "purge", text="ACTED]"))
    assert set(git.refs(repo).values()) == {sha}
    repo.server.cli("repo", "purge", repo.full_name, "--text-stdin", "--yes", input="\ufeffand so on\r\n")
    assert repo.read("run.js") == b"a secret-branch, ACTED] [REDACTED]\n"


def test_runs_that_arrive_meanwhile_are_kept(repo, git):
    def record(number):
        # A change of rights makes the server forget which repo a name means.
        result(other.request("PATCH", json={"description": str(number)}))
        return repo.record(id=str(number))

    other = repo.namespace.create("other")
    repo.record(code=SECRET)
    with ThreadPoolExecutor(4) as pool:
        writing = [pool.submit(record, number) for number in range(120)]
        result(rewrite(repo, "purge", text=SECRET))
        assert all(each.result() for each in writing)
    assert (
        git.verified_clone(repo)("rev-list", "--count", "main") == str(len(run_ids(repo, limit=200))) == "121"
    )


def test_a_push_cannot_lean_on_what_a_rewrite_removed(repo, git):
    old = one_commit(b"soon gone")
    assert push_objects(repo, old) == ACCEPTED
    repo.request("DELETE", "/refs/main")
    filler = protocol.blob(random.Random(0).randbytes(600_000))
    root = protocol.tree((b"100644", b"a", old[2]), (b"100644", b"b", filler))
    objects = [protocol.commit(root), root, filler]
    body = protocol.push_body([(ZERO, oid(objects[0]), "refs/heads/main")], protocol.pack(objects))

    def interrupted():
        yield body[:400_000]
        wait_until(lambda: list(repo.server.data.glob(".state/tmp/*/received")))
        result(rewrite(repo, "trim", keep=1))
        yield body[400_000:]

    assert protocol.report(protocol.post(repo, "git-receive-pack", interrupted())) != ACCEPTED
    assert git.refs(repo) == {}


def test_a_snapshot_from_before_a_rewrite_is_refused(repo):
    first, at = repo.record(), result(repo.get("/snapshot"))["at"]
    repo.record()
    assert result(repo.get("/snapshot", at=at))["hash"] == first
    result(rewrite(repo, "trim", keep=5))
    assert error(repo.get("/snapshot", at=at)) == (409, 10201)
