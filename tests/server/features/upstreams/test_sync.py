"""Syncing with git http-backend, and with a second server."""

import hashlib
import json
from contextlib import closing

import pytest

from artifacts_server.wire.lfs import pointer
from tests.support.endpoint import Endpoint
from tests.support.remote import GitRemote
from tests.support.server import Namespace, Server, error, message, notes, result, wait_until
from tests.support.site import Site

PASSWORD = "correct-horse-battery"


def set_upstream(repo, url, token=None, **fields):
    return repo.request("PUT", "/upstream", token, json={"url": url, **fields})


def sync(repo, token=None, **fields):
    return repo.request("POST", "/sync", token, json=fields)


def statuses(repo, **fields):
    return {
        each["ref"].split("/", 2)[2]: each["status"] for each in result(sync(repo, **fields), 200)["refs"]
    }


def events(repo, kind):
    return [each["payload"] for each in result(repo.namespace.get("/events", type=kind))]


def last_sync(repo):
    return result(repo.get())["upstream"]["last_sync"]


@pytest.fixture
def origin(git):
    origin = git.init()
    origin.commit()
    origin("config", "http.receivepack", "true")
    origin("config", "receive.denyCurrentBranch", "updateInstead")
    return origin


@pytest.fixture(scope="module")
def second_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("upstream")).start()
    yield server
    server.finish()


@pytest.fixture
def second(second_server, namespace):
    return Namespace(second_server, namespace.name).create("origin")


def test_a_pull_never_forces(repo, remote, origin, git):
    for name in ("ahead", "behind", "both", "gone"):
        origin("branch", name)
    origin("tag", "-a", "v1", "-m", "One")
    result(set_upstream(repo, remote.address(origin)))
    assert set(statuses(repo).values()) == {"updated"} and len(git.refs(repo)) == 6
    result(repo.request("PATCH", "", json={"protected": ["behind"]}))
    for name in ("ahead", "both"):
        result(repo.commit({"ours": "1"}, branch=name))
    origin("checkout", "-b", "new")
    tip = origin.commit()
    origin("branch", "-f", "behind")
    origin("branch", "-f", "both")
    origin("branch", "-D", "gone")
    origin("tag", "-f", "v1")
    before = git.refs(repo)
    expected = {"ahead": "unchanged", "main": "unchanged", "both": "diverged", "v1": "diverged"}
    assert statuses(repo) == expected | {"behind": "updated", "new": "updated"}
    assert statuses(repo) == expected | {"behind": "unchanged", "new": "unchanged"}
    assert git.refs(repo) == before | {"refs/heads/behind": tip, "refs/heads/new": tip}
    diverged = ["refs/heads/both", "refs/tags/v1"]
    assert (
        [each["refs"] for each in events(repo, "sync.diverged")]
        == [diverged]
        == [last_sync(repo)["diverged"]]
    )
    git.verified_clone(repo)


def test_a_push_never_forces(repo, remote, origin, git):
    for name in ("ahead", "both", "hooked"):
        origin("branch", name)
    result(
        set_upstream(
            repo, remote.address(origin), direction="push", refs=["main", "ahead", "both", "h*", "new"]
        )
    )
    statuses(repo, direction="pull")
    for name in ("main", "both", "hooked", "new", "private"):
        result(repo.commit({"ours": name}, branch=name))
    for name in ("ahead", "both"):
        origin("update-ref", f"refs/heads/{name}", origin("commit-tree", "HEAD:", "-p", "HEAD", "-m", name))
    (hook := origin.path / ".git/hooks/update").write_text('#!/bin/sh\n[ "$1" != refs/heads/hooked ]\n')
    hook.chmod(0o755)
    kept = origin("rev-parse", "ahead", "both", "hooked")
    assert statuses(repo) == {
        "main": "updated",
        "new": "updated",
        "ahead": "unchanged",
        "both": "diverged",
        "hooked": "refused",
    }
    assert origin("rev-parse", "ahead", "both", "hooked") == kept and "private" not in origin("branch")
    assert origin("rev-parse", "main") == git.refs(repo)["refs/heads/main"]
    assert "hook declined" in last_sync(repo)["error"] == events(repo, "sync.failed")[0]["error"]


def test_a_shallow_import_can_be_refreshed(namespace, remote, origin, git):
    origin("branch", "old")
    for _ in range(3):
        origin.commit()
    repo = namespace.repo()
    result(repo.request("POST", "/import", json={"url": remote.address(origin), "depth": 1}))
    origin.commit()
    result(set_upstream(repo, remote.address(origin)))
    assert statuses(repo) == {"main": "updated", "old": "updated"}
    result(repo.commit({"ours": "1"}))
    assert statuses(repo, direction="push") == {"main": "updated", "old": "unchanged"}
    git.verified_clone(repo)


def test_lfs_objects_travel_with_their_commits(repo, second):
    second.put_lfs("a.bin", b"theirs" * 500_000)
    result(set_upstream(repo, second.remote(second.mint())))
    assert result(sync(repo))["lfs_objects"] == 1 and repo.read("a.bin", lfs=True) == b"theirs" * 500_000
    repo.put_lfs("b.bin", b"ours" * 500_000)
    result(
        repo.commit({"c.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"})
    )
    reply = sync(repo, direction="push")
    assert (result(reply)["lfs_objects"], result(reply)["lfs_objects_missing"]) == (1, 1) and notes(reply)
    assert second.read("b.bin", lfs=True) == b"ours" * 500_000


def test_an_upstream_without_lfs_gets_no_bare_pointers(namespace, remote, origin):
    origin.commit({"a.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"})
    repo = namespace.repo()
    assert "LFS pointers" in notes(repo.request("POST", "/import", json={"url": remote.address(origin)}))[0]
    result(set_upstream(repo, remote.address(origin)))
    assert result(sync(repo))["lfs_objects_missing"] == 1
    repo.put_lfs("b.bin", b"ours")
    assert "does not speak Git LFS" in message(sync(repo, direction="push"))
    assert not (origin.path / "b.bin").exists()


def test_a_schedule_runs_and_its_failure_shows(repo, second):
    minter, token = repo.namespace.mint("*", "admin"), second.mint("read")
    first = second.record()
    result(set_upstream(repo, second.url, minter, password=token, every=1))
    wait_until(lambda: [each["sha"] for each in result(repo.get("/runs"))] == [first])
    second.record()
    wait_until(lambda: len(result(repo.get("/runs"))) == 2)
    second.server.cli("token", "revoke", second.namespace.name, "-", input=token)
    assert "refused the credentials" in wait_until(lambda: events(repo, "sync.failed"))[0]["error"]
    assert "refused the credentials" in last_sync(repo)["error"]
    repo.server.cli("token", "revoke", repo.namespace.name, "-", "--descendants", input=minter)
    assert result(repo.get())["upstream"] is None


def test_credentials_are_sealed_and_never_shown(new_server, git, authority, origin):
    server = new_server(
        environment={"SSL_CERT_FILE": authority.file}, allow_networks="127.0.0.1", admin_token="a" * 40
    )
    repo = Namespace(server).create()
    with GitRemote(git, authority, f"ada:{PASSWORD}".encode()) as remote:
        command = (
            "upstream",
            "set",
            repo.full_name,
            remote.address(origin),
            "--username",
            "ada",
            "--password-stdin",
        )
        shown = [server.cli(*command, input=f"\ufeff{PASSWORD}\r\n", ARTIFACTS_TOKEN=server.admin).stdout]
        assert "updated" in server.cli("repo", "sync", repo.full_name, ARTIFACTS_TOKEN=server.admin).stdout
        serve = remote.answer
        remote.answer = lambda request: (
            (500, f"{request.headers['authorization']} {PASSWORD}".encode(), {"Content-Type": "text/plain"})
            if "authorization" in request.headers
            else serve(request)
        )
        reply = sync(repo)
        assert error(reply) == (503, 10401)
        shown += [
            reply.text,
            *(repo.get(route).text for route in ("", "/upstream", "/events")),
            server.log.read_text(),
        ]
        assert (
            PASSWORD not in str(shown)
            and "Basic YWRh" not in str(shown)
            and not server.files_holding(PASSWORD)
        )
        assert result(repo.fork("fork").get())["upstream"] is None
        server.restart(admin_token="b" * 40)
        assert "set the upstream again" in message(sync(repo))


def test_the_rule_on_hosts(new_server, repo, origin, remote):
    strict = Namespace(new_server()).create()
    assert "ALLOW_NETWORKS" in message(set_upstream(strict, remote.address(origin)))
    for url in ("file:///etc", "ssh://127.0.0.1/x", "ext::sh", "http://127.0.0.1/x?y"):
        assert error(set_upstream(repo, url)) == (400, 10100)
    with Endpoint(lambda _: (204, b"")) as hidden:
        elsewhere = hidden.url.replace("127.0.0.1", "127.0.0.2")
        with Endpoint(lambda request: (302, b"", {"Location": elsewhere + request.path})) as redirecting:
            result(set_upstream(repo, f"{redirecting.url}/x.git"))
            assert "127.0.0.2 is a loopback" in message(sync(repo)) and not hidden.received


def test_rights_and_the_cli(repo, second):
    assert "has none" in message(sync(repo))
    result(set_upstream(repo, second.remote()))
    for token in (repo.mint(), repo.mint("admin", refs=["x"])):
        replies = [
            set_upstream(repo, second.url, token),
            sync(repo, token),
            repo.request("DELETE", "/upstream", token),
        ]
        assert {error(each)[0] for each in replies} == {403}
    for each in (repo, second):
        result(each.commit({"a": each.name}))
    assert "diverged" in repo.server.cli("repo", "sync", repo.full_name, check=False).stdout
    assert "upstream.last_sync.diverged" in repo.server.cli("repo", "get", repo.full_name).stdout
    assert (
        json.loads(repo.server.cli("upstream", "get", repo.full_name, "--json").stdout)["url"] == second.url
    )
    repo.server.cli("upstream", "delete", repo.full_name)
    assert error(repo.get("/upstream"))[0] == 404


def test_a_diverged_branch_can_be_merged_and_pushed(repo, second):
    result(second.commit({"a": "1"}))
    result(set_upstream(repo, second.remote()))
    result(sync(repo))
    second.put_lfs("theirs.bin", b"theirs")
    result(
        repo.commit(
            {"ours.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"}
        )
    )
    [told] = result(sync(repo))["refs"]
    assert repo.merge(told["upstream"]).status_code == 404
    assert statuses(repo, fetch_diverged=True) == {"main": "diverged"}
    with closing(Site(repo.server, repo.server.admin)) as site:
        shown = site.get(repo.full_name).text
    assert "was a pull" in shown and "still differ: refs/heads/main" in shown and "It worked" not in shown
    result(repo.merge(told["upstream"]), 201)
    assert repo.read("theirs.bin", lfs=True) == b"theirs"
    assert result(sync(repo, direction="push"))["lfs_objects_missing"] == 1 and second.read("ours.bin")
    assert result(repo.namespace.get("/limits"))["used"]["bytes"] == result(repo.get())["size"]


def serve_lfs(remote, objects, upload_status=200):
    """Gives the remote a Git LFS whose uploads are chunked, as GitLab's are."""
    serve_git = remote.answer

    def answer(request):
        if request.path.endswith("/objects/batch"):
            asked, header = request.json(), {"Transfer-Encoding": "chunked"}
            is_upload = asked["operation"] == "upload"
            actions = {
                each["oid"]: {
                    "href": f"{remote.url}/lfs/{each['oid']}",
                    "header": header if is_upload else {},
                }
                for each in asked["objects"]
                if is_upload or each["oid"] in objects
            }
            return 200, {
                "objects": [
                    {"oid": oid, "actions": {asked["operation"]: each}} for oid, each in actions.items()
                ]
            }
        if not request.path.startswith("/lfs/"):
            return serve_git(request)
        if not request.body:
            return 200, objects[request.path[5:]]
        if "content-length" in request.headers or upload_status != 200:
            return max(400, upload_status), {"message": "Your quota is used up"}
        objects[request.path[5:]] = request.body
        return 200, {}

    remote.answer = answer


def test_an_import_brings_lfs_files_and_a_push_sends_them_chunked(namespace, remote, origin):
    oid = hashlib.sha256(b"theirs").hexdigest()
    origin.commit({"a.bin": pointer(oid, 6), "lost.bin": pointer("0" * 64, 1)})
    origin("checkout", "--detach")
    serve_lfs(remote, objects := {oid: b"theirs"})
    repo = namespace.repo()
    assert "1 LFS pointers" in notes(repo.request("POST", "/import", json={"url": remote.address(origin)}))[0]
    assert repo.read("a.bin", "main", lfs=True) == b"theirs"
    result(set_upstream(repo, remote.address(origin), direction="push"))
    ours = repo.put_lfs("b.bin", b"ours", branch="main")
    assert result(sync(repo))["lfs_objects"] == 1 and objects[ours] == b"ours"
    serve_lfs(remote, objects, upload_status=507)
    repo.put_lfs("c.bin", b"more", branch="main")
    assert "Your quota is used up" in message(sync(repo))
