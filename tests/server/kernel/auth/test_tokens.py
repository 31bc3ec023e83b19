import base64
import sqlite3
import time
from contextlib import closing

import httpx
import jwt
import pytest

from tests.support import protocol
from tests.support.protocol import ZERO, pack, push
from tests.support.server import Namespace, bearer, error, result


def advertisement(repo, headers, service="git-upload-pack"):
    return httpx.get(f"{repo.url}/info/refs?service={service}", headers=headers)


def claims(token):
    return jwt.decode(token.removeprefix("art_v1_").partition("?")[0], options={"verify_signature": False})


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def test_every_form_of_a_token_works_at_once(namespace):
    created = result(namespace.request("POST", "/repos", json={"name": "agent"}))["token"]
    repo = namespace.repo()
    for token in (created, repo.mint()):
        secret, _, expires = token.partition("?expires=")
        assert int(expires) == claims(token)["exp"] == pytest.approx(time.time() + 86_400, abs=60)
        for headers in (bearer(token), bearer(secret), basic("x", token), basic("", secret)):
            assert advertisement(repo, headers).status_code == 200
            assert repo.request("GET", headers=headers).status_code == 200
        assert advertisement(repo, basic(secret, "")).status_code == 401


def forgeries(token):
    encoded = token.removeprefix("art_v1_").partition("?")[0]
    header, _, signature = encoded.split(".")
    kid = {"kid": jwt.get_unverified_header(encoded)["kid"]}
    raised = claims(token) | {"scope": "admin"}
    yield jwt.encode(raised, None, "none", headers=kid)
    yield jwt.encode(raised, "k" * 32, "HS256", headers=kid)
    yield jwt.encode(raised, "k" * 32, "HS256", headers={"kid": "' OR 1=1 --\ud800"})
    yield ".".join([header, jwt.encode(raised, "k" * 32).split(".")[1], signature])
    yield base64.urlsafe_b64encode(b"[" * 4000).decode().rstrip("=") + ".a.a"
    yield "a.b.c"


def test_a_bad_credential_gets_the_same_401_whether_or_not_the_repo_exists(repo):
    bad = [{}, {"Authorization": "Digest x"}, {"Authorization": "Basic !!"}, bearer("nonsense")]
    bad += [{"Authorization": b"Bearer \xff"}, *(bearer(f"art_v1_{each}") for each in forgeries(repo.mint()))]
    missing = repo.namespace.repo("missing")
    with httpx.Client() as anonymous:
        for headers in bad:
            for url in (
                "{0.url}/info/refs?service=git-upload-pack",
                "{0.url}/info/refs?service=git-receive-pack",
                "{0.server.url}/v1/namespaces/{0.namespace.name}/repos/{0.name}",
            ):
                there, absent = (anonymous.get(url.format(each), headers=headers) for each in (repo, missing))
                assert there.status_code == absent.status_code == 401
                assert there.content == absent.content
                assert there.headers["WWW-Authenticate"] == 'Basic realm="artifacts"'


def test_a_good_token_gets_403_for_what_it_does_not_cover(repo):
    token = repo.mint("admin")
    elsewhere = Namespace(repo.server, repo.namespace.name + "x").create(repo.name)
    for other in (repo.namespace.create("other"), repo.namespace.repo("missing"), elsewhere):
        assert advertisement(other, bearer(token)).status_code == 403
        assert error(other.get(token=token)) == error(other.post_run(token)) == (403, 10003)


@pytest.mark.parametrize(("scope", "allowed"), [("read", 1), ("append", 3), ("write", 8), ("admin", 11)])
def test_each_scope_adds_to_the_last(repo, scope, allowed):
    first, second = repo.record(), repo.record()
    existing = [(ZERO, first, "refs/heads/behind"), (ZERO, first, "refs/tags/v1")]
    push(repo, [*existing, (ZERO, second, "refs/heads/ahead"), (ZERO, first, "refs/heads/doomed")], pack([]))
    token = repo.mint(scope)

    def pushes(*updates):
        reply = protocol.post(repo, "git-receive-pack", protocol.push_body(updates, pack([])), token)
        return reply.status_code == 200 and all(line.startswith("ok") for line in protocol.report(reply)[1:])

    outcomes = [
        advertisement(repo, bearer(token)).is_success,
        repo.post_run(token).is_success,
        pushes((first, second, "refs/heads/behind"), (ZERO, first, "refs/tags/new")),
        pushes((second, first, "refs/heads/ahead")),
        pushes((first, ZERO, "refs/heads/doomed")),
        pushes((first, second, "refs/tags/v1")),
        pushes((ZERO, first, f"refs/replace/{second}")),
        pushes((first, ZERO, "refs/tags/new")),
        repo.get("/tokens", token).is_success,
        repo.namespace.request("POST", "/tokens", token, json={"repo": repo.name}).is_success,
        repo.request("DELETE", token=token).is_success,
    ]
    assert outcomes == [True] * allowed + [False] * (len(outcomes) - allowed)


def test_git_says_why_a_scope_is_too_small(repo, git):
    repo.record()
    work = git.clone(repo)
    work("commit", "--amend", "-m", "rewritten")
    assert "needs the append scope" in work.fails("push", "-f", repo.remote(repo.mint("read")), "main")
    assert "needs the write scope" in work.fails("push", "-f", repo.remote(repo.mint("append")), "main")


def test_a_pattern_token_creates_repos_on_first_write(namespace, git):
    token = namespace.mint("agent-*", "append")
    assert namespace.repo("Agent-ada").post_run(token).status_code == 201
    work = git.init()
    work.commit()
    work("push", namespace.repo("agent-bob").remote(token), "main")
    assert namespace.repo("agentx").post_run(token).status_code == 403
    assert namespace.repo("agent-new").post_run(namespace.mint("agent-*", "read")).status_code == 403
    namespace.create("unrelated")
    assert {each["name"] for each in result(namespace.get("/repos", token))} == {"Agent-ada", "agent-bob"}
    assert result(namespace.get(token=token))["repo_count"] == 2
    listed = result(namespace.server.api.get("/namespaces", headers=bearer(token)))
    assert [each["namespace"] for each in listed] == [namespace.name]


def test_an_underscore_in_a_pattern_is_only_an_underscore(namespace):
    namespace.create("a_1"), namespace.create("ab1")
    assert [each["name"] for each in result(namespace.get("/repos", namespace.mint("a_*")))] == ["a_1"]


@pytest.mark.parametrize("create", [False, True])
def test_a_token_ends_with_its_repo_and_does_not_pass_to_a_namesake(namespace, create):
    repo = namespace.repo() if create else namespace.create()
    token = repo.mint("append", create=create)
    assert repo.post_run(token).status_code == 201
    assert namespace.repo("other").post_run(token).status_code == 403
    repo.request("DELETE")
    assert repo.post_run(token).status_code == 401
    namespace.create()
    assert repo.get(token=token).status_code == 401


def test_deleting_a_namespace_ends_its_pattern_tokens(repo):
    token = repo.namespace.mint("*")
    repo.request("DELETE")
    assert repo.namespace.request("DELETE").status_code == 204
    assert repo.post_run(token).status_code == 401


def test_a_minted_token_never_exceeds_its_minter(namespace):
    namespace.create("agent-ada"), namespace.create("other")
    minter = namespace.mint("agent-*", "admin", ttl=600, examples=["lamps"])

    def mint(token=minter, **fields):
        return namespace.request("POST", "/tokens", token, json=fields)

    for repo in ("*", "agent*", "other", "missing"):
        assert mint(repo=repo, create=True).status_code == 403
    assert mint(repo="agent-ada", examples=["payments"]).status_code == 403
    child = result(mint(repo="agent-a*", examples=["lamps"], ttl=9000))["plaintext"]
    assert claims(child)["exp"] == claims(minter)["exp"]
    created = result(namespace.request("POST", "/repos", minter, json={"name": "agent-new"}))["token"]
    assert claims(created)["exp"] == claims(minter)["exp"]
    assert mint(namespace.mint("agent-ada", "admin"), repo="agent-ada*").status_code == 403
    for path, body in (("/keys", {}), ("/namespaces", {"namespace": "mine"})):
        assert namespace.server.api.post(path, json=body, headers=bearer(minter)).status_code == 403


def test_revocation_takes_effect_at_once_and_only_within_reach(repo):
    namespace = repo.namespace
    token, wide, admin = repo.mint(), namespace.mint("*"), repo.mint("admin")
    path = f"/tokens/{claims(token)['jti']}"
    assert repo.get(token=token).status_code == 200
    assert namespace.request("DELETE", path, wide).status_code == 403
    assert namespace.request("DELETE", f"/tokens/{claims(wide)['jti']}", admin).status_code == 403
    assert claims(wide)["jti"] not in [each["id"] for each in result(namespace.get("/tokens", admin))]
    assert result(namespace.request("DELETE", path, admin)) == {"id": claims(token)["jti"]}
    assert repo.get(token=token).status_code == advertisement(repo, bearer(token)).status_code == 401
    assert error(namespace.request("DELETE", path)) == (404, 10200)
    assert [each["id"] for each in result(repo.get("/tokens", state="revoked"))] == [claims(token)["jti"]]


@pytest.mark.one_machine
def test_expiry_is_checked_when_a_request_starts(new_server):
    server = new_server()
    repo = Namespace(server).create()
    minter = repo.mint("admin")
    server.stop()
    # The shortest TTL is a minute, but a child inherits whatever its minter has left.
    expiry = int(time.time()) + 6
    with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as catalog, catalog:
        catalog.execute(
            "UPDATE tokens SET expires_at = ? WHERE id = ?", [expiry * 1000, claims(minter)["jti"]]
        )
    server.start()
    token = result(repo.namespace.request("POST", "/tokens", minter, json={"repo": repo.name}))["plaintext"]

    def slowly():
        yield b'{"code": "slow",'
        time.sleep(max(0, expiry - time.time()) + 0.1)
        yield b'"status": "completed"}'

    assert repo.request("POST", "/runs", token, content=slowly()).status_code == 201
    assert error(repo.get(token=token)) == (401, 10002)
    assert repo.get(token=token.partition("?")[0] + "?expires=9999999999").status_code == 401
    assert len(result(repo.get("/tokens", state="expired"))) == 2


def test_rotation_leaves_live_tokens_valid_and_no_secret_is_stored(new_server):
    server = new_server(admin_token="configured-admin-token")
    repo = Namespace(server).create()
    old = repo.mint()
    key = result(server.api.post("/keys"), 201)
    new = repo.mint()
    server.restart()
    assert repo.get(token=old).status_code == repo.get(token=new).status_code == 200
    key_ids = [jwt.get_unverified_header(each[7:].partition("?")[0])["kid"] for each in (new, old)]
    assert key_ids == [each["id"] for each in result(server.api.get("/keys"))] and key_ids[0] == key["id"]
    server.stop()
    stored = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    for secret in (server.admin, claims(old)["nonce"], old.partition("?")[0].rpartition(".")[2]):
        assert secret.encode() not in stored


def test_a_list_says_who_minted_each_token(repo):
    minter = result(repo.namespace.request("POST", "/tokens", json={"repo": "*", "scope": "admin"}))
    minted = result(repo.namespace.request("POST", "/tokens", minter["plaintext"], json={"repo": repo.name}))
    minters = {each["id"]: each["minted_by"] for each in result(repo.namespace.get("/tokens"))}
    assert (minters[minter["id"]], minters[minted["id"]]) == ("admin", minter["id"])
