import base64
import json
import re
import socket

import pytest

from tests.support.server import Namespace, error, message, result

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def test_a_namespace_from_creation_to_deletion(namespace):
    api, body = namespace.server.api, {"namespace": namespace.name, "jurisdiction": "eu"}
    assert error(namespace.get()) == (404, 10200)
    created = result(api.post("/namespaces", json=body), 201)
    assert created == {
        **body,
        "repo_count": 0,
        "created_at": created["created_at"],
        "updated_at": created["created_at"],
    }
    assert re.fullmatch(TIME, created["created_at"])
    assert error(api.post("/namespaces", json={"namespace": namespace.name.upper()})) == (409, 10201)
    repo = namespace.create()
    assert result(namespace.get())["repo_count"] == 1
    assert error(namespace.request("DELETE")) == (409, 10202)
    repo.request("DELETE")
    deleted = namespace.request("DELETE")
    assert (deleted.status_code, deleted.content) == (204, b"")
    assert error(namespace.request("DELETE")) == (404, 10200)


def test_a_repo_from_creation_to_deletion(namespace):
    reply = namespace.request("POST", "/repos", json={"name": "Ada", "description": "<b>é</b>", "unknown": 1})
    assert reply.json().keys() == {"result", "success", "errors", "messages"}
    assert reply.headers["Content-Type"] == "application/json"
    created, repo = result(reply, 201), namespace.repo("ada")
    assert re.fullmatch("[0-9a-z]{16}", created["id"]) and created.pop("token").startswith("art_v1_")
    remote = namespace.repo("Ada").url
    assert created == {
        "id": created["id"],
        "name": "Ada",
        "description": "<b>é</b>",
        "default_branch": "main",
        "remote": remote,
        "expires_at": None,
    }
    fetched = result(repo.get())
    assert fetched.items() >= (created | {"last_push_at": None, "source": None, "read_only": False}).items()
    repo.record()
    assert result(repo.get())["last_push_at"] == result(repo.get())["updated_at"] >= fetched["created_at"]
    clash = namespace.request("POST", "/repos", json={"name": "ADA"})
    assert (error(clash), message(clash)) == ((409, 10201), "repo already exists: ADA")
    assert result(repo.request("DELETE"), 202) == {"id": created["id"]}
    assert error(repo.get()) == error(repo.request("DELETE")) == (404, 10200)
    assert message(repo.get()) == "Repository not found"


@pytest.mark.parametrize(
    ("path", "body", "code", "pointer"),
    [
        *(
            ("/repos", {"name": name}, 10101, "/name")
            for name in ("", "-a", "a/b", "..", "a.git", "a.GIT", "a\n")
        ),
        *(("/repos", {"name": name}, 10101, "/name") for name in ("é", "a" * 129, 7, None)),
        ("/repos", {}, 10101, "/name"),
        ("/repos", {"name": "a", "description": "x" * 1025}, 10100, "/description"),
        ("/repos", {"name": "a", "read_only": "yes"}, 10100, "/read_only"),
        *(
            ("/repos", {"name": "a", "default_branch": branch}, 10100, "/default_branch")
            for branch in ("", "a..b", "a/", "a.", "a//b", "a.lock", "-a", "HEAD")
        ),
        *(
            ("/tokens", {"repo": "*", "ttl": ttl}, 10103, "/ttl")
            for ttl in (59, 31_536_001, "60", 60.5, True)
        ),
        ("/tokens", {"repo": "*", "scope": "root"}, 10100, "/scope"),
        *(("/tokens", {"repo": repo}, 10101, "/repo") for repo in ("a*b", "**", "*a", "")),
    ],
)
def test_a_bad_field_is_named(namespace, path, body, code, pointer):
    reply = namespace.request("POST", path, json=body)
    assert error(reply) == (400, code)
    assert reply.json()["errors"][0]["source"] == {"pointer": pointer}
    assert reply.json()["errors"][0]["documentation_url"].endswith(f"#{code}")
    assert namespace.get().status_code == 404


@pytest.mark.parametrize("name", ["a", "a-", ".state", "a" * 64, "a b"])
def test_a_bad_namespace_name(server, name):
    assert error(server.api.post("/namespaces", json={"namespace": name})) == (400, 10100)
    assert error(Namespace(server, name).repo().post_run()) == (400, 10100)


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"null", b"\xff\xfe\xfd", b"[" * 9999, b'{"name": "a", "description": "\\ud800"}']
)
def test_a_body_that_is_not_a_json_object_of_text(namespace, body):
    assert error(namespace.request("POST", "/repos", content=body)) == (400, 10100)


def test_a_body_is_json_whatever_its_content_type_and_may_have_a_bom(namespace):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = b'\xef\xbb\xbf\r\n{"name": "%s"}\r\n' % (b"a" * 128)
    assert result(namespace.request("POST", "/repos", content=body, headers=form))["name"] == "a" * 128


def walk(namespace, **query):
    names = []
    while True:
        page = namespace.get("/repos", **query).json()
        names += [each["name"] for each in page["result"]]
        if "cursor" not in page["result_info"]:
            return names
        query["cursor"] = page["result_info"]["cursor"]


def test_lists_sort_search_and_page(namespace):
    for name in ("b", "D_1", "a", "c", "e"):
        namespace.create(name)
    namespace.repo("c").record(), namespace.repo("b").record()
    assert walk(namespace, limit=2) == ["e", "c", "a", "D_1", "b"]
    assert walk(namespace, limit=2, sort="name", direction="asc") == ["a", "b", "c", "D_1", "e"]
    assert walk(namespace, limit=1, sort="last_push_at") == ["b", "c", "e", "a", "D_1"]
    assert walk(namespace, limit=1, sort="last_push_at", direction="asc") == ["c", "b", "D_1", "a", "e"]
    assert walk(namespace, search="d") == walk(namespace, search="_") == ["D_1"]
    assert walk(namespace, search="%") == []


def test_the_repo_list_switches_shape(namespace):
    def info(**query):
        return namespace.get("/repos", **query).json()["result_info"]

    assert info() == {"page": 1, "per_page": 50, "total_pages": 0, "count": 0, "total_count": 0}
    for name in "abc":
        namespace.create(name)
    assert info(limit=2).keys() == {"cursor", "per_page", "count"}
    assert info(limit=3) == {"page": 1, "per_page": 3, "total_pages": 1, "count": 3, "total_count": 3}
    assert info(limit=2, page=2) == {"page": 2, "per_page": 2, "total_pages": 2, "count": 1, "total_count": 3}
    for query in (
        {"limit": 0},
        {"limit": 201},
        {"limit": "x"},
        {"sort": "id"},
        {"cursor": "é!"},
        {"page": 10**30},
    ):
        assert error(namespace.get("/repos", **query)) == (400, 10100)
    assert error(namespace.get("/repos", sort="name", cursor=info(limit=2)["cursor"])) == (400, 10100)


def test_namespaces_and_tokens_page(new_server):
    server = new_server(public_url="https://example.com/artifacts/")
    repos = [Namespace(server, name).create() for name in ("cc", "aa", "bb")]
    first = server.api.get("/namespaces", params={"limit": 2}).json()
    rest = result(server.api.get("/namespaces", params={"cursor": first["result_info"]["cursor"]}))
    assert [each["namespace"] for each in first["result"] + rest] == ["aa", "bb", "cc"]
    repos[0].mint("read"), repos[0].mint("append")
    page = repos[0].get("/tokens", per_page=2).json()
    assert [each["scope"] for each in page["result"]] == ["append", "read"]
    assert page["result_info"] == {"page": 1, "per_page": 2, "total_pages": 2, "count": 2, "total_count": 3}
    assert result(repos[0].get())["remote"] == "https://example.com/artifacts/git/cc/agent.git"


def test_a_token_for_a_missing_repo_needs_create(namespace):
    assert error(namespace.request("POST", "/tokens", json={"repo": "missing"})) == (404, 10200)


def test_cloudflares_prefix_serves_the_same_tree(repo):
    server = repo.server
    path = f"{server.url}/client/v4/accounts/anything/artifacts{repo.namespace.path}/repos/{repo.name}"
    assert result(server.api.get(path)) == result(repo.get())
    unknown = server.api.get("/nowhere")
    assert unknown.status_code == 404 and unknown.headers["Content-Type"].startswith("text/plain")


def test_malformed_http_leaves_no_token_in_the_log(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            f"GET /v1/token HTTP/1.1\r\nAuthorization: Bearer {server.admin}\x01\r\n\r\n".encode()
        )
        assert b" 400 " in connection.recv(100)
    assert server.admin not in server.log.read_text()


@pytest.mark.parametrize(("sort", "value"), [("name", 5), ("created_at", "x")])
def test_a_cursor_of_the_wrong_type_is_refused(repo, sort, value):
    cursor = base64.urlsafe_b64encode(json.dumps([f"{sort} desc", value, "x"]).encode()).decode()
    assert error(repo.namespace.get("/repos", sort=sort, cursor=cursor)) == (400, 10100)
