"""No write outlasts its token, and no request is granted more than it asked for."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse

import httpx
import pytest

from artifacts_server.server.web.rest import ENDPOINTS
from tests.support.endpoint import Endpoint
from tests.support.protocol import ZERO, oid, one_commit, pack, push_body
from tests.support.remote import GitRemote
from tests.support.server import error, message, notes, result, wait_until

RUN = {"code": "1", "status": "completed"}
COMMIT = {"message": "m", "changes": [{"path": "new", "content": "x"}]}
EXAMPLE = {"scope": "s", "task": "t", "question": "How many?"}


def mint(namespace, repo, scope="admin", token=None, **fields):
    return result(namespace.request("POST", "/tokens", token, json={"repo": repo, "scope": scope, **fields}))


def last_event(namespace):
    return result(namespace.get("/events", direction="desc", limit=1))


@contextmanager
def held_back(server, method, path, token, body):
    """Sends a request up to its body. Yields the function that sends the rest, and gives the reply."""
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        before = server.metrics()["artifacts_requests_in_flight"]
        headers = f"Host: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}"
        connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        wait_until(lambda: server.metrics()["artifacts_requests_in_flight"] > before)
        assert server.api.get("/token", headers={"Authorization": f"Bearer {token}"}).is_success

        def finish():
            connection.sendall(body)
            with HTTPResponse(connection) as reply:
                reply.begin()
                return reply.status, reply.read().decode()

        yield finish


def every_request(repo):
    """For each route that a minted token may change something by, or that reads a body."""
    receipt = result(repo.post_run(example=EXAMPLE, result="hunter2zebra"))
    result(repo.request("POST", "/refs", json={"name": "side"}))
    hook = {"url": "http://127.0.0.1:9/never-called", "repo": "nobody-*"}
    ids = {
        "examples": receipt["example_id"],
        "tokens": mint(repo.namespace, repo.name)["id"],
        "webhooks": result(repo.namespace.request("POST", "/webhooks", json=hook))["id"],
    }
    bodies = {
        "record_run": RUN,
        "record_runs": {"runs": [RUN]},
        "judge_run": {"verdict": "right"},
        "judge_session": {"verdict": "right"},
        "create_repo": {"name": "new"},
        "update_repo": {"description": "new"},
        "fork_repo": {"name": "new"},
        "import_repo": {"url": "https://127.0.0.1:9/never-called"},
        "purge_namespace": {"text": "a secret", "confirm": True},
        "allow_text": {"text": "a secret"},
        "purge_repo": {"text": "hunter2zebra", "confirm": True},
        "trim_repo": {"keep": 1, "confirm": True},
        "add_example": EXAMPLE | {"task": "new", "repo": repo.name, "sha": receipt["sha"]},
        "search_examples": {"scope": "s", "question": "q"},
        "mark_example": {"ok": False},
        "read_blobs": {"hashes": []},
        "create_commit": COMMIT,
        "create_commits": {"commits": [COMMIT | {"repo": repo.name}]},
        "create_link": {"path": "a"},
        "create_ref": {"name": "new"},
        "move_ref": {"target": "main"},
        "create_token": {"repo": "*"},
        "create_webhook": hook,
        "collect_garbage": {"grace_seconds": 0},
        "set_limits": {},
        "set_scope": {},
        "set_prices": {"models": {}},
        "merge": {"source": "side", "dry_run": True},
        "shallow_fork": {"source": {"name": repo.name}},
        "upload_lfs_object": "some bytes",
        "set_upstream": {"url": "https://127.0.0.1:9"},
        "sync": {},
        "create_issuer": {
            "issuer": "https://127.0.0.1:9",
            "audience": "a",
            "claims": {"a": "b"},
            "repo": "c",
        },
    }
    for each in ENDPOINTS:
        if each.method != "GET" and each.path.count("/") > 2 and not each.is_public:
            kind = each.path.split("/")[3]
            path = re.sub(r":[^}]+}", "}", each.path).format(
                namespace=repo.namespace.name,
                repo=repo.name,
                id=ids.get(kind),
                scope="lamps",
                name="side",
                run="HEAD",
                session="s",
            )
            yield (
                each.method,
                f"/v1{path}",
                json.dumps(bodies[each.handler.__name__] if each.takes else {}).encode(),
            )


def test_no_route_goes_on_for_a_token_that_was_revoked_during_its_request(repo):
    namespace, objects = repo.namespace, one_commit(b"x")
    pushes = [
        push_body([(ZERO, oid(objects[0]), ref)], pack(objects))
        for ref in ("refs/heads/small", "refs/tags/by-git")
    ]
    requests = [
        *every_request(repo),
        *(("POST", f"/git/{repo.full_name}.git/git-receive-pack", body) for body in pushes),
        ("POST", f"/v1{namespace.path}/repos/not-yet/runs", json.dumps(RUN).encode()),
    ]
    assert len(requests) > 25
    for method, path, body in requests:
        token = mint(namespace, "*")
        with held_back(repo.server, method, path, token["plaintext"], body) as finish:
            result(namespace.request("DELETE", f"/tokens/{token['id']}"))
            before = last_event(namespace)
            status, reply = finish()
        assert "Invalid or expired token" in reply and status == (200 if "/git/" in path else 401), path
        assert last_event(namespace) == before


def test_a_token_gets_nothing_of_the_next_owner_of_its_namespace(namespace):
    result(namespace.server.api.post("/namespaces", json={"namespace": namespace.name}))
    token, path = mint(namespace, "*")["plaintext"], f"/v1{namespace.path}/tokens"
    with held_back(namespace.server, "POST", path, token, b'{"repo": "*"}') as finish:
        assert namespace.request("DELETE").status_code == 204
        namespace.create("private")
        assert finish()[0] == 401


def test_a_write_does_not_follow_its_repo_out_of_the_tokens_reach(namespace):
    repo, token = namespace.create("agent-a"), namespace.mint("agent-*", "append")
    result(repo.post_run(token))
    path = f"/v1{namespace.path}/repos/agent-a/runs"
    with held_back(repo.server, "POST", path, token, json.dumps(RUN).encode()) as finish:
        result(repo.request("PATCH", json={"name": "production"}))
        assert finish()[0] == 403
    assert len(result(namespace.repo("production").get("/runs"))) == 1


@pytest.mark.parametrize("is_admin_token", [False, True])
def test_an_import_does_not_bring_back_a_deleted_namespace(namespace, git, authority, is_admin_token):
    result(namespace.server.api.post("/namespaces", json={"namespace": namespace.name}))
    source, deleted = git.init(), threading.Event()
    source.commit()
    token = None if is_admin_token else namespace.mint("*", "admin")
    with GitRemote(git, authority) as remote, ThreadPoolExecutor(1) as pool:
        remote.answer = lambda request: deleted.wait(30) and remote.serve(request)
        importing = pool.submit(
            namespace.repo().request, "POST", "/import", token, json={"url": remote.address(source)}
        )
        wait_until(lambda: remote.received)
        assert namespace.request("DELETE").status_code == 204
        deleted.set()
        assert importing.result().status_code == (404 if is_admin_token else 401)
    assert namespace.get().status_code == 404


@pytest.mark.parametrize(
    ("route", "fields", "advice"),
    [
        ("/tokens", {"repo": "agent", "scopes": ["read"]}, "'scopes': did you mean 'scope'?"),
        ("/tokens", {"repo": "agent", "Scope": "read"}, "did you mean 'scope'?"),
        ("/tokens", {"repo": "agent", "expires_in": 60}, "did you mean 'ttl'?"),
        ("/tokens", {"repo": "agent", "zzz": 1}, "the known ones are repo, scope, ttl"),
        ("/tokens?scope=read", {"repo": "agent"}, "query parameter 'scope': send it in the body"),
        ("/repos/agent/links", {"path": "a", "ttl_s": 5}, "did you mean 'ttl'?"),
    ],
)
def test_a_request_for_rights_refuses_what_it_does_not_know(repo, route, fields, advice):
    before = result(repo.get("/tokens"))
    refused = repo.namespace.request("POST", route, json=fields)
    assert error(refused) == (400, 10100) and advice in message(refused)
    assert result(repo.get("/tokens")) == before


def test_a_lower_scope_cannot_undo_a_mark(repo):
    namespace, receipt = repo.namespace, result(repo.post_run(id="run", example=EXAMPLE))
    agent, writer = (repo.mint(scope, examples=["s"]) for scope in ("append", "write"))
    path, again = f"/examples/{receipt['example_id']}", EXAMPLE | {"repo": repo.name, "sha": receipt["sha"]}

    def mark(token, ok):
        return namespace.request("PATCH", path, token, json={"ok": ok})

    assert result(mark(agent, False))["mark"]["scope"] == "append"
    assert result(mark(agent, True))["ok"] and not result(mark(None, False))["ok"]
    assert result(mark(agent, False))["mark"]["token_id"] == "admin"
    for token in (agent, writer):
        refused = [
            mark(token, True),
            namespace.request("DELETE", path, token),
            namespace.request("POST", "/examples", token, json=again | {"ok": True}),
            namespace.request("POST", "/examples", token, json=again | {"question": "How many, again?"}),
        ]
        assert {error(each) for each in refused} == {(403, 10003)}
        assert "marked wrong with the admin scope" in message(refused[0])
        result(repo.post_run(token, id="run", example=EXAMPLE), 200)
        assert not result(namespace.request("POST", "/examples", token, json=again))["ok"]
    assert result(mark(repo.mint("admin", examples=["s"]), True))["ok"]
    assert mark(writer, False).status_code == 403
    marks = result(namespace.get("/events", type="example.marked"))
    assert [each["payload"]["ok"] for each in marks] == [False, True, False, True]
    assert marks[2]["metadata"]["tokenId"] == "admin"
    assert marks[2]["payload"] == {
        "exampleId": receipt["example_id"],
        "scope": "s",
        "sha": receipt["sha"],
        "ok": False,
    }
    result(namespace.request("DELETE", path))
    assert len(result(namespace.get("/events", type="example.deleted"))) == 1


def test_an_example_that_is_added_as_wrong_is_marked(repo):
    receipt = result(repo.post_run(example=EXAMPLE | {"ok": False}))
    token, path = repo.mint("append", examples=["s"]), f"/examples/{receipt['example_id']}"
    assert repo.namespace.request("PATCH", path, token, json={"ok": True}).status_code == 403


def test_one_command_ends_a_token_its_descendants_and_their_webhooks(namespace):
    leaked, bystander = mint(namespace, "*"), mint(namespace, "*")
    child = mint(namespace, "a*", token=leaked["plaintext"])
    grandchild = mint(namespace, "ab*", "read", child["plaintext"])
    first = result(namespace.request("POST", "/repos", child["plaintext"], json={"name": "abc"}))["token"]
    with Endpoint(lambda _: (204, b"")) as receiver:
        hooks = [
            result(namespace.request("POST", "/webhooks", each["plaintext"], json={"url": receiver.url}))
            for each in (leaked, child, bystander)
        ]
        result(namespace.request("DELETE", f"/tokens/{child['id']}"))
        assert (
            "(tokens: 2, webhooks: 2)"
            in namespace.server.cli("token", "revoke", namespace.name, leaked["id"]).stderr
        )
        done = namespace.server.cli(
            "token", "revoke", namespace.name, leaked["id"], "--descendants", "--json"
        )
        ended = json.loads(done.stdout)
        assert grandchild["id"] in ended["tokens"] and ended["webhooks"] == [each["id"] for each in hooks[:2]]
        tokens = (first, grandchild["plaintext"], bystander["plaintext"])
        assert [namespace.get("/repos", each).status_code for each in tokens] == [401, 401, 200]
        assert [each["created_by"] for each in result(namespace.get("/webhooks"))] == [bystander["id"]]
        assert len(result(namespace.get("/events", type="token.revoked"))) == 4
        result(namespace.request("DELETE", f"/webhooks/{hooks[2]['id']}"))


def test_a_shortened_life_is_told(repo):
    minter = repo.mint("admin", ttl=600)
    for route, fields in (("/tokens", {"repo": repo.name}), (f"/repos/{repo.name}/links", {"path": "a"})):
        longer, shorter = (
            repo.namespace.request("POST", route, minter, json=fields | {"ttl": ttl}) for ttl in (6000, 60)
        )
        assert "expires sooner than was asked" in notes(longer)[0] and notes(shorter) == []


def test_signing_out_ends_every_copy_of_that_cookie_and_no_other(repo):
    site, token = f"{repo.server.url}/ui", repo.mint("read")

    def status(cookie):
        return httpx.get(f"{site}/{repo.full_name}", headers={"Cookie": f"{name}={cookie}"}).status_code

    with httpx.Client() as browser:
        [(name, other)], [(_, copied)] = (
            each.post(f"{site}/_sign-in", data={"token": token}).cookies.items() for each in (httpx, browser)
        )
        key = browser.get(f"{site}/{repo.full_name}").text.partition('"form_key" value="')[2][:64]
        assert browser.post(f"{site}/_sign-out", data={"form_key": key}).status_code == 303
    respelled = copied[:-1] + chr(ord(copied[-1]) + 1)
    assert [status(each) for each in (copied, respelled, other)] == [303, 303, 200]
