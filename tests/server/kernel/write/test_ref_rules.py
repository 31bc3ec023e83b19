"""A token's refs and a repo's protected refs bind every way of writing."""

import httpx
import pytest

from tests.support import traces
from tests.support.server import error, message, notes, result

OUTSIDE, PROTECTED = "not among the refs that the token may write", "it is protected"


def protect(repo, *refs, token=None):
    return repo.request("PATCH", "", token, json={"protected": list(refs)})


def upload_link(repo, token):
    return repo.request("POST", "/links", token, json={"path": "up.txt", "method": "PUT"})


@pytest.fixture
def project(repo):
    result(repo.commit({"a": "1"}))
    result(repo.commit({"b": "2"}, branch="side"))
    return repo


@pytest.mark.parametrize("rule", [OUTSIDE, PROTECTED])
def test_no_way_of_writing_gets_past_a_rule(project, git, rule):
    token = project.mint(**{"refs": ["agent/*"]} if rule == OUTSIDE else {})
    early_link = upload_link(project, token)
    if rule == PROTECTED:
        result(protect(project, "main"))
    before, change = git.refs(project), {"message": "m", "changes": [{"path": "x", "content": "y"}]}
    record = {"code": "1", "status": "completed"}
    replies = [
        project.commit({"a": "2"}, token),
        project.namespace.request("POST", "/commits", token, json={"commits": [change | {"repo": "agent"}]}),
        project.post_run(token),
        project.request(
            "POST", "/runs/batch", token, json={"runs": [record | {"branch": "agent/x"}, record]}
        ),
        project.request("PATCH", "/refs/main", token, json={"target": "side"}),
        project.request("DELETE", "/refs/main", token),
        upload_link(project, token),
        httpx.put(result(early_link)["url"], content=b"x") if rule == PROTECTED else early_link,
    ]
    for reply in replies:
        assert error(reply) == (403, 10003) and rule in message(reply) and "refs/heads/main" in message(reply)
    spans = traces.send(project.namespace, traces.shopping().spans, token)
    assert spans.status_code == 403 and rule in spans.text
    work = git.clone(project, token=token)
    for files in ({"small": "x"}, {"large": bytes(range(256)) * 4000}):
        work.commit(files)
        assert rule in work.fails("push")
    assert rule in work.fails("push", "--atomic", "origin", "main", "main:agent/one")
    assert git.refs(project) == before
    assert not result(project.get("/snapshot", token))["writable"]

    assert rule in work.fails("push", "origin", "main", "main:agent/one")
    result(project.post_run(token, branch="agent/runs"), 201)
    assert set(git.refs(project)) - set(before) == {"refs/heads/agent/one", "refs/heads/agent/runs"}


def test_even_the_admin_cannot_rewrite_a_protected_ref(project, git):
    work = git.clone(project)
    work("push", "origin", "main:refs/tags/v1")
    shown = result(protect(project, "main", "refs/tags/v*", "main"))["protected"]
    assert shown == ["refs/heads/main", "refs/tags/v*"]
    work.commit({"large": bytes(range(256)) * 4000, "secret": "hunter2-hunter2"})
    work("push", "origin", "main", "main:refs/tags/v2")
    project.record()
    project.record()
    before = git.refs(project)
    for refspec in ("+main~1:main", "+main:refs/tags/v1", ":main", ":refs/tags/v1"):
        assert PROTECTED in work.fails("push", "origin", refspec)
    assert PROTECTED in git.clone(project, token=project.mint()).fails("push", "origin", "main:refs/tags/v3")
    for route, body in (("/purge", {"text": "hunter2-hunter2"}), ("/trim", {"keep": 1})):
        for confirm in (False, True):
            assert PROTECTED in message(project.request("POST", route, json=body | {"confirm": confirm}))
    assert git.refs(project) == before
    assert result(project.fork("copy").get())["protected"] == []
    assert result(protect(project))["protected"] == []
    work("push", "origin", "+main~1:main")


def test_rules_and_the_default_branch_need_admin(repo, git):
    for body in ({"protected": []}, {"default_branch": "other"}):
        assert error(repo.request("PATCH", "", repo.mint(), json=body)) == (403, 10003)
    result(repo.commit({"a": "1"}, repo.mint(refs=["agent/*"]), branch="agent/first"))
    assert result(repo.get())["default_branch"] == "main"


def test_a_minted_token_never_exceeds_its_minter(project, git):
    namespace, minter = project.namespace, project.namespace.mint("*", "admin", refs=["agent/*", "docs"])

    def mint(**fields):
        return namespace.request("POST", "/tokens", minter, json={"repo": "agent", **fields})

    def refs_of(token):
        return result(namespace.server.api.get("/token", headers={"Authorization": f"Bearer {token}"}))[
            "refs"
        ]

    inherited = ["refs/heads/agent/*", "refs/heads/docs"]
    assert refs_of(result(reply := mint())["plaintext"]) == inherited and "minter" in notes(reply)[0]
    assert refs_of(result(mint(refs=["agent/a*"]))["plaintext"]) == ["refs/heads/agent/a*"]
    assert refs_of(result(mint(refs=[]))["plaintext"]) == []
    for wider in ("main", "*", "agent*", "docs*", "refs/*", "refs/tags/agent/x"):
        assert error(mint(refs=["docs", wider])) == (403, 10003)
    assert refs_of(result(project.request("POST", "/fork", minter, json={"name": "f"}))["token"]) == inherited
    for method, route, body in (
        ("DELETE", "", None),
        ("PATCH", "", {"ttl": 1}),
        ("PATCH", "", {"default_branch": "side"}),
        ("POST", "/trim", {"keep": 1}),
    ):
        assert "limited to some refs" in message(project.request(method, route, minter, json=body))

    project.server.cli("git", "setup", HOME=git.home, XDG_CONFIG_HOME=git.home)
    work = git.clone(project)
    work.commit()
    assert OUTSIDE in work.fails("push", project.url, "main", ARTIFACTS_TOKEN=minter)
    work("push", project.url, "main:docs", ARTIFACTS_TOKEN=minter)


@pytest.mark.parametrize("bad", ["", "a b", "a*b", "**", "a..b", "HEAD", "refs/x", "a\n", "x/", "/*"])
def test_a_malformed_pattern_is_named(repo, bad):
    minted = repo.namespace.request("POST", "/tokens", json={"repo": "agent", "refs": ["main", bad]})
    for reply, field in ((minted, "refs"), (protect(repo, "main", bad), "protected")):
        assert error(reply) == (400, 10100)
        assert reply.json()["errors"][0]["source"]["pointer"] == f"/{field}/1"


def test_no_ref_can_pass_for_a_protected_branch(project, git):
    result(project.commit({"c": "3"}, branch="release/1"))
    result(protect(project, "*"))
    work = git.clone(project, token=project.mint())
    tip = work("rev-parse", "HEAD")
    work.commit()
    for name in ("refs/tags/main", "refs/release/1", f"refs/replace/{tip}"):
        assert "protected" in work.fails("push", "origin", f"HEAD:{name}")
    work("push", "origin", "HEAD:refs/tags/v1")
