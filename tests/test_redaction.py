import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts_server.memory.redaction import Redactor
from artifacts_server.settings import Settings
from tests.support.server import Namespace, result

BODY = "Zq81xKp0Lm3nB7vC9dF2gH4jW6rT5yU1aS8eD0oI"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----"
# Put together here, so that no secret scanner takes this file for a leak.
SHAPES = [
    f"{prefix}{BODY}" for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-")
]
SHAPES += [
    f"{prefix}{BODY}" for prefix in ("xoxb-", "AIza", "hf_", "npm_", "sk_live_", "whsec_", "art_v2_x_")
]
SHAPES += [
    "AKIA" + "Z7" * 8,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    PEM,
    PEM.replace("\n", "\\n"),
    PEM.partition("\n-")[0],
]
REDACTOR = Redactor(Settings(), "the admin's own token")


@pytest.mark.parametrize("secret", [*SHAPES, "the admin's own token"])
@pytest.mark.parametrize("around", ['key = "{}";', "{}", r"line\n{}"])
def test_known_shapes_are_hidden(secret, around):
    assert REDACTOR.text(around.format(secret)) == around.format("[REDACTED]")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("curl -H 'Authorization: Bearer {}' x", "hunter2"),
        ('{{"authorization": "Basic {}"}}', "dXNlcjpwYXNz=="),
        (r"{{\"Authorization\":\"token {}\"}}", "abc.def"),
        ('headers.set("Authorization", "{}")', BODY),
        ("h['X-Api-Key'] = '{}'", BODY),
        ("const auth = `Bearer {}`", BODY),
        ("postgres://app:{}@db/main", "s3cr3t!"),
        ("aws_secret_access_key = {}", BODY),
    ],
)
def test_credentials_are_hidden_and_their_context_kept(text, secret):
    assert REDACTOR.text(text.format(secret)) == text.format("[REDACTED]")


@pytest.mark.parametrize(
    "innocent",
    [
        "headers: {Authorization: `Bearer ${token}`}",
        'Authorization: "Bearer " + env.TOKEN',
        "the bearer of bad news; authorization: pending",
        "task-0123456789abcdefghijklmnop risk-assessment-for-the-whole-year",
        'if (pem.startsWith("-----BEGIN PRIVATE KEY-----")) return parse(pem)',
        "https://example.com:8080/a@b and ada@example.com at 9e0d36553cb5b7414930b69e8cacbf864356acb2",
    ],
)
def test_ordinary_text_is_left_alone(innocent):
    assert REDACTOR.text(innocent) == innocent


@given(st.sampled_from(SHAPES[:-1]), st.text(), st.text())
def test_no_surrounding_text_lets_a_secret_through(secret, before, after):
    record = {"nested": [{f"{before} {secret}": f"{before} {secret} {after}"}]}
    assert BODY not in json.dumps(REDACTOR.begin(json.dumps(record)).value(record))


def everything_stored(server):
    return b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())


def test_a_secret_reaches_neither_commit_nor_index(new_server, git):
    server = new_server(redact_patterns="ACME-\\d+\r\n\r\npin=(?P<secret>\\d+)")
    repo = Namespace(server).create()
    token = repo.mint()
    headers = {"Authorization": "Bearer opaque", "authorization ": "x", "pairs": [["X-Api-Key", BODY]]}
    fields = {
        "id": "once",
        "code": f"// Uses {token}\nfetch()",
        "log": [{"args": headers, "result": {"authorization": "approved", "ACME-1": 1, "ACME-2": 2}}],
        "result": "pin=1234",
        "error": server.admin,
        "logs": [PEM],
        "trailers": {"Note": SHAPES[0]},
        "example": {"scope": "s", "task": "t", "question": f"Why does {SHAPES[1]} fail?"},
    }
    first = result(repo.post_run(**fields), 201)
    assert first["redacted"] == 10
    assert result(repo.post_run(**fields), 200) == first
    assert repo.post_run(**fields | {"result": "pin=9999"}).status_code == 409
    run = result(repo.get("/runs/once"))
    assert (run["intent"], run["result"]["result"]) == ("Uses [REDACTED]", "pin=[REDACTED]")
    assert run["calls"][0]["result"] == {"authorization": "approved", "[REDACTED]": 1, "[REDACTED] 2": 2}
    assert result(repo.get("/runs", search="redacted"))
    history = git.clone(repo)("log", "-p")
    server.stop()
    for secret in (BODY, token[-60:-20], "opaque", "ACME-1"):
        assert secret not in history and secret.encode() not in everything_stored(server)
    assert server.admin not in history


def test_a_pushed_secret_stays_out_of_the_indexes(repo, git):
    work = git.init()
    sha = work.commit(
        {"run.js": SHAPES[0]}, f"{SHAPES[3]}\n\nCodemode-Execution: e\nCodemode-Status: completed"
    )
    work("push", repo.remote(), "main")
    assert result(repo.get("/runs"))[0]["intent"] == "[REDACTED]"
    assert result(repo.get("/runs", search=BODY)) == []
    example = {"scope": "s", "task": "t", "question": "q", "repo": repo.name, "sha": sha}
    added = result(repo.namespace.request("POST", "/examples", json=example))
    assert (added["code"], added["redacted"]) == ("[REDACTED]", 1)


def test_redaction_can_be_turned_off_and_a_bad_pattern_is_named(new_server):
    repo = Namespace(new_server(redact="false")).repo()
    assert result(repo.get(f"/runs/{repo.record(code=SHAPES[0])}"))["code"] == SHAPES[0] + "\n"
    assert "ARTIFACTS_REDACT_PATTERNS" in new_server(start=False, redact_patterns="(").refusal_to_start()
