"""Repos that delete themselves."""

import json

from tests.support.server import result, wait_until


def test_a_repo_expires_however_it_was_made(repo, git, remote):
    namespace, cli = repo.namespace, repo.server.cli
    repo.record()
    source, spared = git.clone(repo), namespace.create("spared", ttl=3)
    assert result(spared.request("PATCH", json={"ttl": None}))["expires_at"] is None
    assert result(namespace.request("POST", "/repos", json={"name": "made", "ttl": 1}))["expires_at"]
    token = result(repo.request("POST", "/fork", json={"name": "fork", "ttl": 1}))["token"]
    result(namespace.repo("copy").request("POST", "/import", json={"url": remote.address(source), "ttl": 1}))
    cli("repo", "import", f"{namespace.name}/local", source.path, "--ttl", "1s")
    result(namespace.create("later").request("PATCH", json={"ttl": 3}))

    wait_until(lambda: {each["name"] for each in result(namespace.get("/repos"))} == {"agent", "spared"})
    assert namespace.repo("fork").post_run(token).status_code == 401
    deleted = [each for each in result(namespace.get("/events")) if each["type"].endswith("deleted")]
    assert len(deleted) == 5
    assert result(namespace.get("/limits"))["used"] == {"bytes": result(repo.get())["size"], "repos": 2}
    git.verified_clone(repo)


def test_an_expiry_changes_only_when_an_admin_says_so(repo):
    expiry = json.loads(repo.server.cli("repo", "update", repo.full_name, "--ttl", "2h", "--json").stdout)
    repo.record()
    assert result(repo.request("PATCH", json={"description": "x"}))["expires_at"] == expiry["expires_at"]
    assert result(repo.fork("fork").get())["expires_at"] is None
    for ttl in (1, None):
        assert repo.request("PATCH", token=repo.mint("write"), json={"ttl": ttl}).status_code == 403
    for ttl in (0, -1, 1e30, "soon"):
        assert repo.request("PATCH", json={"ttl": ttl}).status_code == 400
    repo.server.cli("repo", "update", repo.full_name, "--ttl", "0")
    assert result(repo.get())["expires_at"] is None
