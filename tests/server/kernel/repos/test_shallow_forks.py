from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Namespace, error, result


def fill(repo, source, token=None, **fields):
    named = {"namespace": source.namespace.name, "name": source.name}
    return repo.request("POST", "/shallow-fork", token, json={"source": named, **fields})


@pytest.fixture
def work(repo, git):
    work = git.init()
    work.commit({"secret": "an old secret", "d/kept": "x" * 9000 + "older"})
    work("rm", "secret")
    (work.path / "d/kept").write_text("x" * 9000)
    work(
        "commit",
        "-am",
        "A private message",
        GIT_AUTHOR_DATE="1600000000 +0530",
        GIT_COMMITTER_DATE="1600000009 -0100",
    )
    work("push", repo.remote(), "main")
    return work


def test_it_holds_one_tree_and_nothing_else(repo, work, git):
    fork = Namespace(repo.server, f"{repo.namespace.name}-other").create("fork", default_branch="trunk")
    with ThreadPoolExecutor() as pool:
        replies = [*pool.map(lambda _: fill(fork, repo, commit="main"), range(3))]
    assert sorted(each.status_code for each in replies) == [200, 200, 201]
    clone, shown = git.verified_clone(fork), "--format=%T %an %ae %ai %cn %ci"
    expected = {
        "head": clone("rev-parse", "trunk"),
        "tree": work("rev-parse", "HEAD:"),
        "source_commit": work("rev-parse", "HEAD"),
        "objects": 4,
    }
    assert [*map(result, replies)] == [expected] * 3
    assert clone("log", shown) == work("log", "-1", shown) and "private" not in clone("log")
    own = set(clone("rev-list", "--objects", "--no-object-names", "--all").split())
    for oid in set(work("rev-list", "--objects", "--no-object-names", "--all").split()) - own:
        assert {fork.get(f"/{kind}/{oid}").status_code for kind in ("blob", "tree", "commit")} == {404}
        clone.fails("fetch", "origin", oid)
    assert (
        error(fill(fork, repo, commit="main~1")) == error(fill(fork, repo, message="Other")) == (409, 10201)
    )
    repo.request("DELETE")
    git.verified_clone(fork)


def test_refusals(repo, work):
    namespace = repo.namespace
    assert error(fill(namespace.repo("absent"), repo))[0] == 404
    fork = namespace.create("fork")
    assert (
        error(fill(fork, namespace.repo("absent")))[0] == error(fill(fork, repo, commit="0" * 40))[0] == 404
    )
    for token in (fork.mint(), repo.mint(), namespace.mint("*", "read"), namespace.mint("*", refs=["x"])):
        assert error(fill(fork, repo, token))[0] == 403
    assert (
        "source_commit"
        in repo.server.cli("repo", "shallow-fork", repo.full_name, "fork", "-m", "Start").stdout
    )
    assert result(fork.get("/log"))[0]["message"] == "Start"
