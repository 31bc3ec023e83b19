"""Workloads exchange their OIDC tokens, from an issuer of our own on loopback."""

import base64
import hashlib
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from artifacts_server.client import Client
from tests.support.endpoint import Endpoint
from tests.support.server import BIN, Namespace, message, result

RSA, OTHER_RSA = (rsa.generate_private_key(65537, 2048) for _ in range(2))
KEYS = {
    "RS256": RSA,
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
ACCOUNT = "system:serviceaccount:agents:"


def jwk(key, algorithm="RS256", **fields):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {"kid": algorithm} | fields


class Issuer(Endpoint):
    def __init__(self):
        super().__init__(self.document)
        self.keys = [jwk(key.public_key(), algorithm) for algorithm, key in KEYS.items()]

    def document(self, request):
        if request.path == "/.well-known/openid-configuration":
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return 200, {"keys": self.keys}

    def claims(self, **changes):
        usual = {"iss": self.url, "aud": ["artifacts"], "sub": f"{ACCOUNT}ada", "exp": time.time() + 600}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, algorithm="RS256", key=None, kid=None, **changes):
        return jwt.encode(
            self.claims(**changes), key or KEYS[algorithm], algorithm, {"kid": kid or algorithm}
        )

    def trusted_by(self, namespace, token=None, **changes):
        terms = {
            "issuer": self.url,
            "audience": "artifacts",
            "claims": {"sub": f"{ACCOUNT}*"},
            "repo": "k8s-{sub}",
        }
        return namespace.request("POST", "/issuers", token, json=terms | changes)


@pytest.fixture
def issuer():
    with Issuer() as serving:
        yield serving


def exchange(namespace, token, **fields):
    request = namespace.server.api.build_request(
        "POST", f"{namespace.path}/tokens/exchange", json={"token": token, **fields}
    )
    del request.headers["authorization"]
    return namespace.server.api.send(request)


@pytest.mark.parametrize("is_given", [True, False])
def test_a_workload_gets_its_own_repo_and_no_more(namespace, issuer, is_given):
    made = result(issuer.trusted_by(namespace, keys={"keys": issuer.keys} if is_given else None), 201)
    assert result(namespace.get("/issuers")) == [made]
    for algorithm in KEYS:
        got = result(exchange(namespace, issuer.token(algorithm)), 201)
        assert (got["repo"], got["scope"]) == ("k8s-ada", "append")
        assert int(got["plaintext"].partition("expires=")[2]) <= time.time() + 900
        namespace.repo("k8s-ada").record(token=got["plaintext"])
        assert namespace.repo("k8s-bob").post_run(got["plaintext"]).status_code == 403
    assert len(issuer.received) == (0 if is_given else 2)
    assert {each["label"] for each in result(namespace.get("/tokens"))} == {f"{ACCOUNT}ada"}
    assert result(exchange(namespace, issuer.token(), scope="read"))["scope"] == "read"
    for more in ({"scope": "write"}, {"repo": "k8s-bob"}, {"repo": "k8s-ada*"}):
        assert exchange(namespace, issuer.token(), **more).status_code == 403
    assert "sooner" in exchange(namespace, issuer.token(), ttl=3600).text
    assert exchange(Namespace(namespace.server, "elsewhere"), issuer.token()).status_code == 401

    result(namespace.request("DELETE", f"/issuers/{made['id']}"))
    assert namespace.repo("k8s-ada").post_run(got["plaintext"]).status_code == 401
    assert exchange(namespace, issuer.token()).status_code == 401


def by_hand(header, claims, secret=None):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    start = b".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
    return (start + b"." + encoded(hmac.digest(secret, start, hashlib.sha256) if secret else b"")).decode()


def test_wrong_tokens_are_refused_with_their_cause(namespace, issuer):
    result(issuer.trusted_by(namespace, keys={"keys": issuer.keys}))
    pem = RSA.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    for token, status, cause in [
        (issuer.token(aud="other"), 401, "Audience"),
        (issuer.token(aud=None), 401, "aud"),
        (issuer.token(iss=f"{issuer.url}/other"), 401, "issuer"),
        (issuer.token(exp=time.time() - 60), 401, "expired"),
        (issuer.token(exp=None), 401, "exp"),
        (issuer.token(exp="never"), 401, "exp"),
        (issuer.token(exp=float("inf")), 401, "Invalid"),
        (issuer.token(nbf=time.time() + 60), 401, "not yet valid"),
        (issuer.token(key=OTHER_RSA), 401, "Signature"),
        (issuer.token(kid="unknown"), 401, "key id"),
        (issuer.token("ES256", kid="RS256"), 401, "alg"),
        (by_hand({"alg": "none"}, issuer.claims()), 401, "alg"),
        (by_hand({"alg": "HS256", "kid": "RS256"}, issuer.claims(), pem), 401, "alg"),
        (by_hand({"alg": ["RS256"], "kid": {}}, issuer.claims()), 401, "Invalid"),
        (by_hand({"alg": "RS256"}, [1]), 401, "not a JWT"),
        ("é.ü.ö", 401, "not a JWT"),
        ("", 401, "not a JWT"),
        (issuer.token(sub="system:serviceaccount:other:ada"), 403, "'sub' is not one"),
        (issuer.token(sub=None), 403, "'sub' is not one"),
        *((issuer.token(sub=ACCOUNT + name), 403, "repo's name") for name in ("*", "a/b", "", "a b", "a\n")),
    ]:
        response = exchange(namespace, token)
        assert response.status_code == status and cause in message(response), (cause, response.text)
    assert result(namespace.get("/tokens")) == []


def test_nested_claims_and_lists_of_values(namespace, issuer):
    claims = {"/kubernetes.io/namespace": ["a", "b"], "groups": "bots", "verified": "true"}
    result(issuer.trusted_by(namespace, claims=claims, repo="{/kubernetes.io/namespace}-{run}-*"))
    right = {"kubernetes.io": {"namespace": "b"}, "groups": ["all", "bots"], "verified": True, "run": 7}
    assert result(exchange(namespace, issuer.token(**right)))["repo"] == "b-7-*"
    assert result(exchange(namespace, issuer.token(**right), repo="b-7-x"))["repo"] == "b-7-x"
    for wrong in ({"kubernetes.io": "b"}, {"groups": ["all"]}, {"verified": False}, {"run": [1, 2]}):
        assert exchange(namespace, issuer.token(**right | wrong)).status_code == 403


def test_keys_rotate_and_outlast_an_outage(namespace, issuer):
    result(issuer.trusted_by(namespace))
    result(exchange(namespace, issuer.token()))
    issuer.keys = [jwk(OTHER_RSA.public_key(), kid="new")]
    result(exchange(namespace, rotated := issuer.token(key=OTHER_RSA, kid="new")))
    assert exchange(namespace, issuer.token()).status_code == 401
    for answer in ((500, {}), (200, b"<html>"), (200, {"issuer": "https://other", "jwks_uri": issuer.url})):
        issuer.answer = lambda _, answer=answer: answer
        response = exchange(namespace, issuer.token(kid="newer"))
        assert response.status_code == 503 and "keys cannot be fetched" in message(response)
        result(exchange(namespace, rotated))
    result(exchange(namespace, jwt.encode(issuer.claims(), OTHER_RSA, "RS256")))


def test_discovery_keeps_to_the_rule_on_hosts(new_server, issuer):
    namespace = Namespace(new_server())
    result(issuer.trusted_by(namespace))
    assert "ARTIFACTS_ALLOW_NETWORKS" in message(exchange(namespace, issuer.token()))
    assert issuer.received == []


def test_bad_terms_are_refused(namespace, issuer):
    for changes in (
        {"claims": {}},
        {"audiance": "x"},
        {"repo": "a b{sub}"},
        {"repo": "{sub"},
        {"issuer": "http://issuer.example"},
        {"ttl": 86_400},
        {"keys": {}},
        {"keys": {"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}},
        {"keys": {"keys": [jwk(RSA)]}},
        {"keys": {"keys": [jwk(rsa.generate_private_key(65537, 1024).public_key())]}},
    ):
        assert issuer.trusted_by(namespace, **changes).status_code == 400, changes


def test_an_issuer_grants_no_more_than_the_token_that_added_it(namespace, issuer):
    assert issuer.trusted_by(namespace, namespace.mint("*", "write")).status_code == 403
    maker = result(
        namespace.request("POST", "/tokens", json={"repo": "k8s-*", "scope": "admin", "max_repos": 1})
    )
    for more in ({"repo": "{sub}"}, {"examples": ["lamps"]}):
        assert issuer.trusted_by(namespace, maker["plaintext"], **more).status_code == 403
    made = result(issuer.trusted_by(namespace, maker["plaintext"]))
    stranger = namespace.mint("other-*", "admin")
    assert result(namespace.get("/issuers", stranger)) == []
    assert namespace.request("DELETE", f"/issuers/{made['id']}", stranger).status_code == 404
    for name, status in (("ada", 201), ("bob", 429)):
        token = result(exchange(namespace, issuer.token(sub=ACCOUNT + name)))["plaintext"]
        assert namespace.repo(f"k8s-{name}").post_run(token).status_code == status
    result(namespace.request("DELETE", f"/tokens/{maker['id']}"))
    assert exchange(namespace, issuer.token()).status_code in (401, 403)


def test_another_exchange_does_not_escape_the_rate(namespace, issuer):
    result(issuer.trusted_by(namespace, writes_per_minute=1))
    for status in (201, 429):
        token = result(exchange(namespace, issuer.token()))["plaintext"]
        assert namespace.repo("k8s-ada").post_run(token).status_code == status


@pytest.fixture
def workload(namespace, issuer, tmp_path):
    """Its environment."""
    (tmp_path / "keys.json").write_text(json.dumps({"keys": issuer.keys}), encoding="utf-8-sig")
    namespace.server.cli(
        *(
            "issuer",
            "create",
            f"{namespace.name}/k8s-{{sub}}",
            "--issuer",
            issuer.url,
            "--audience",
            "artifacts",
        ),
        *("--claim", f"sub={ACCOUNT}*", "--keys", tmp_path / "keys.json"),
    )
    (tmp_path / "token").write_text(issuer.token() + "\r\n", encoding="utf-8-sig")
    return {
        "ARTIFACTS_URL": namespace.server.url,
        "ARTIFACTS_OIDC_TOKEN_FILE": str(tmp_path / "token"),
        "ARTIFACTS_OIDC_NAMESPACE": namespace.name,
    }


def test_the_client_exchanges_and_renews(namespace, issuer, workload, tmp_path, monkeypatch):
    for name, value in workload.items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        first = client.get_own_token()
        assert first.repo == "k8s-ada"
        (tmp_path / "token").write_text(issuer.token(sub=f"{ACCOUNT}bob"))
        assert client.get_own_token() == first
        result(namespace.request("DELETE", f"/tokens/{first.id}"))
        assert client.get_own_token().repo == "k8s-bob"


def test_the_commands_and_git(namespace, issuer, workload, git, tmp_path):
    cli, repo, copy = namespace.server.cli, namespace.repo("k8s-ada"), git.init()
    sha = copy.commit()
    helper = ("-c", f"credential.helper=!{BIN}/artifacts git credential", "-c", "credential.useHttpPath=true")
    copy(*helper, "push", repo.url, "main", **workload)
    assert git.refs(repo) == {"refs/heads/main": sha}
    token = cli("token", "exchange", namespace.name, input=issuer.token(), ARTIFACTS_DATA=tmp_path).stdout
    repo.record(token=token.strip())
    [listed] = json.loads(cli("issuer", "list", namespace.name, "--json").stdout)
    cli("issuer", "delete", namespace.name, listed["id"])
    assert "does not trust" in cli("repo", "get", repo.full_name, check=False, **workload).stderr


@pytest.mark.parametrize("is_given", [True, False])
def test_keys_as_real_issuers_publish_them(namespace, issuer, is_given):
    issuer.keys = [
        jwk(OTHER_RSA.public_key(), kid="enc", use="enc", alg="RSA-OAEP"),
        jwk(KEYS["EdDSA"].public_key(), "EdDSA", alg="Ed25519"),
        jwk(KEYS["ES256"].public_key(), "ES256", use="jwt-svid"),
    ]
    result(issuer.trusted_by(namespace, keys={"keys": issuer.keys} if is_given else None), 201)
    parts = ({"alg": "Ed25519", "kid": "EdDSA"}, issuer.claims())
    signed = b".".join(jwt.utils.base64url_encode(json.dumps(each).encode()) for each in parts)
    by_curve = (signed + b"." + jwt.utils.base64url_encode(KEYS["EdDSA"].sign(signed))).decode()
    for token in (issuer.token("EdDSA"), issuer.token("ES256"), by_curve):
        result(exchange(namespace, token), 201)
    assert exchange(namespace, issuer.token(key=OTHER_RSA, kid="enc")).status_code == 401


def test_a_job_of_github_actions_asks_for_each_token_anew(namespace, issuer, monkeypatch):
    result(issuer.trusted_by(namespace), 201)
    with Endpoint(lambda _: (200, {"value": issuer.token()})) as github:
        for name in ("ARTIFACTS_TOKEN", "ARTIFACTS_ADMIN_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{github.url}/token?api-version=2.0")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "of-the-job")
        monkeypatch.setenv("ARTIFACTS_OIDC_NAMESPACE", namespace.name)
        with Client(namespace.server.url) as client:
            result(namespace.request("DELETE", f"/tokens/{client.get_own_token().id}"))
            client.record_run(f"{namespace.name}/k8s-ada", {"code": "1", "status": "completed"})
    assert [(each.path, each.headers["authorization"]) for each in github.received] == [
        ("/token?api-version=2.0&audience=artifacts", "Bearer of-the-job")
    ] * 2
