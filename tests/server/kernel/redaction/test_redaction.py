import base64
import json
import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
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


KEY = f"ghp_{BODY}"
WRAPPINGS = [
    *(
        "\x1b[32m{}\x1b[0m",
        "key\x1b[1;38;5;208m{}\x1b[m ok",
        "\x1b(B\x1b[m{}",
        "\x1b[01;31m\x1b[K{}\x1b[m\x1b[K",
    ),
    *(r"\u001b[32m{}\u001b[0m", r"\x1b[32m{}", r"\033[1m{}", r"\e[0m{}", r"\\u001b[32m{}", "^[[32m{}"),
    *(
        r"a\t{}\r\n",
        r"a\\n{}",
        r"a\\\\n{}",
        r"\u0022{}\u0022",
        r"k\u003d{}",
        r"\x22{}\x22",
        r"a\f{}",
        r"a\0{}",
    ),
    *("\x9b32m{}", "#033[32m{}", "[32m{}", "\x1b7{}"),
    *("k%3D{}", "k%3d{}%26", "a%20{}", "k%253D{}", "&quot;{}&quot;", "a&#x3D;{}", "?key={}&x=1"),
    *("密钥是{}。", "clé\xa0{}", "**{}**", "b'{}'", "<k>{}</k>", "TOKEN={}", "/v1/keys/{}/usage"),
    "/v1/projects/my-project/locations/us-central1/publishers/models/keys/{}",
]


@pytest.mark.parametrize("around", WRAPPINGS)
def test_a_key_is_hidden_in_any_wrapping(around):
    for secret in (KEY, f"AIza{BODY[:35]}", "AKIA" + "Z7" * 8, SHAPES[0], f"eyJ{BODY}.eyJ{BODY}.{BODY}"):
        assert REDACTOR.text(around.format(secret)) == around.format("[REDACTED]")
        assert hidden([around.format(secret)]) == [around.format("[REDACTED]")]


def hidden(value):
    return REDACTOR.begin(json.dumps(value)).value(value)


@pytest.mark.parametrize("cut", [2, 4, 20, 40])
def test_a_key_that_grep_has_coloured_in_part_is_hidden(cut):
    assert hidden(f"k = \x1b[31m{KEY[:cut]}\x1b[m{KEY[cut:]};") == "k = \x1b[31m[REDACTED];"


@pytest.mark.parametrize(
    "password",
    [
        *(
            "p@Lava99",
            "Lava99$x",
            "$Lava99x",
            "La{va}99",
            "La[va99",
            "La/va99",
            "La#va?99",
            "La:va:99",
            "it's-Lava99",
        ),
        *(
            "2024,Lava",
            "12345?Lava",
            "123/Lava99",
            ";Lava99",
            "p%40Lava99",
            "p%2FLava99",
            "a@b@Lava99",
            "@Lava99",
            "Lava99@",
            "99#Lava",
            "Lavä99ß",
            "Lava99!*()&=+,;",
        ),
    ],
)
@pytest.mark.parametrize(
    "url",
    [
        "postgres://app:{}@db",
        'connect("postgres://app:{}@db.example.com:5432/main?user=a@b.org")',
        "redis://:{}@cache:6379/0 and ada@example.com",
        "smtp://ada@example.com:{}@mail.example.com",
        "['amqp://app:{}@queue','ada@example.com']",
    ],
)
def test_a_password_in_a_url_is_hidden_whatever_its_punctuation(url, password):
    assert REDACTOR.text(url.format(password)) == url.format("[REDACTED]")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("api-key: {}", "3f9c2a7be1d04c55"),
        ("PRIVATE-TOKEN: {}\r\nAccept: */*", "Lava99xyz"),
        ("> Cookie: {}\n> Host: x", "sid=Lava99; theme=dark"),
        ("curl -H 'Set-Cookie: {}' x", "__Host-id=abc%3D%3D; Path=/"),
        ("Ocp-Apim-Subscription-Key: {}", BODY),
        ("X-Amz-Security-Token: {}", f"{BODY}/+{BODY}=="),
        ("{{'Authorization': ['Basic {}']}}", "YWRhOnB3"),
        ("[(b'authorization', b'Bearer {}')]", "Lava99"),
        ("map[Authorization:[Basic {}] Accept:[*/*]]", "YWRhOnB3"),
        ('http.Header{{"X-Api-Key":[]string{{"{}"}}}}', "Lava99xyz"),
        ("Map(1) {{ 'x-api-key' => '{}' }}", "Lava99xyz"),
        ('{{"name": "Authorization", "value": "Bearer {}"}}', "Lava99"),
        ('{{\n  "Authorization": [\n    "Basic {}"\n  ]\n}}', "YWRhOnB3"),
        (r'"{{\\\"api-key\\\": \\\"{}\\\"}}"', "Lava99xyz"),
        ("\x1b[36mAuthorization\x1b[0m: \x1b[33mBearer\x1b[0m {}\x1b[0m", "Lava99"),
        ("HTTP_AUTHORIZATION=Bearer {}", "La!va$99"),
        ("Authorization: Zoho-oauthtoken {}", f"1000.{BODY}"),
        ("Authorization%3A%20Bearer%20{}", "Lava99"),
        ("/orders?api_key={}&page=2", "3f9c2a7be1d04c55"),
        (r"postgres:\/\/app:{}@db\/main", "Lava99"),
        (quote("next=postgres://app:", safe="") + "{}%40db", "Lava99"),
        ("curl \\\n  -u ada:{} x", "Lava99"),
        ("curl -b 'sid={}' x", "Lava99; b=c"),
        ("Cookie: {}", 'flag; prefs={"a":1}; sid=Lava99'),
        ('{{"Set-Cookie": ["{0}; Secure", "{0}"]}}', "sid=Lava99"),
        ('{{"Authorization": "{}", "body": "keep"}}', "Signature keyId=a"),
        ("Authorization: {}\nHost: x", 'Digest username="ada", nc=01, response="6629fae4"'),
        ("Authorization:\n  - Basic {}", "dXNlcjpMYXZhOTk="),
        ("- name: Authorization\n  value: Basic {}", "dXNlcjpMYXZhOTk="),
        ("Authorization: Bearer {} and more", "abcdefghijklmnop"),
        ("API_KEY={}", "kQzXbRtyWmPaLe7dVnHc"),
        ('{{"client_secret": "{}"}}', "a&Lava99;Zq81xT"),
        ("api-key: {} ok", BODY * 20),
        ("smtp://john.doe:{}@mail.example.com", "Lava/99xy"),
        ("https://{}@github.com/a/b", BODY),
        ("postgres%3A//app%3A{}%40db", "Lava99"),
        ("k={}", f"ghp%5F{BODY}"),
        ("curl -s -u ada:{} https://example.com", "La$va99"),
    ],
)
def test_a_credential_is_hidden_however_it_is_printed(text, secret):
    assert hidden(text.format(secret)) == REDACTOR.text(text.format(secret)) == text.format("[REDACTED]")


def tagged(data):
    return {"__codemode_binary_v1__": "Uint8Array", "data": base64.b64encode(data).decode()}


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("Authorization", "Basic {}", "YWRhOnB3"),
        ("proxy-authorization", "Bearer {}", "opaque"),
        ("api-key", "{}", "Lava99"),
        ("PRIVATE-TOKEN", "{}", "xYz-AbC_dEf"),
        ("Cookie", "{}", "sid=abc; b=c"),
        ("HTTP_X_API_KEY", "{}", BODY),
        ("SecretAccessKey", "{}", BODY),
        ("http.request.header.authorization", "Basic {}", "YWRhOnB3"),
    ],
)
@pytest.mark.parametrize(
    "container",
    [
        lambda name, value: {name: value},
        lambda name, value: {name: [value, value]},
        lambda name, value: {name: {"value": value}},
        lambda name, value: [["Accept", "*/*"], [name, value]],
        lambda name, value: [[name, [value]]],
        lambda name, value: ["Host", "example.com", name, value, "Accept", "text/html5"],
        lambda name, value: [{"name": name, "value": value}, {"name": "Host", "value": "example2.com"}],
        lambda name, value: {name.lower(): [{"key": name, "value": value}]},
        lambda name, value: {"_store": {name.lower(): [name, value]}},
        lambda name, value: [f"{name}: {value}"],
        lambda name, value: json.dumps({name: [value]}),
        lambda name, value: [[tagged(name.encode()), tagged(value.encode())]],
    ],
)
def test_a_header_is_hidden_in_any_container(container, name, value, secret):
    assert hidden(container(name, value.format(secret))) == container(name, value.format("[REDACTED]"))


def test_cookie_jars_and_text_in_bytes_are_hidden():
    def record(secret):
        jar = [{"name": "sid", "value": secret, "domain": "example2.com"}]
        return [{"cookies": {"sid": secret}}, {"cookies": jar}, tagged(f"token {secret}\n".encode())]

    assert hidden(record(KEY)) == record("[REDACTED]")
    assert hidden(record("a1b2c3d4e5")[:2]) == record("[REDACTED]")[:2]


@pytest.mark.parametrize(
    "innocent",
    [
        "For authorization, basic training is required. Authorization: basic rules apply to all.",
        "Send it as Authorization: Bearer <token>, or Authorization: Bearer $TOKEN.",
        "Authorization: Bearer YOUR_API_KEY",
        "api-key: required; see the API key page. Cookie: chocolate chip, 12 a box",
        "const client = new Client({ apiKey: process.env.OPENAI_KEY_2, accessToken: await oauth2.token() })",
        "Client(api_key=settings.oauth2_key, auth_token=get_token(2024), client_secret=None)",
        "headers = {'Cookie': f'sid={sid}', 'api-key': key, 'X-Api-Key': os.environ['KEY']}",
        "postgres://${user}:${password}@db postgres://app:$PGPASSWORD@db mysql://u:<password>@h a://u:%s@h",
        "http://localhost:3000/@ada http://db:8080?to=a@b.org http://[::1]:80/a@b http://h:${port}/u/a@b",
        "git+ssh://git@github.com:org/repo@v1.2 and {'url':'http://db:80','to':'a@b.org'}",
        "docker run -u 1000:1000 image; Authorization: Bearer [REDACTED]; postgres://app:[REDACTED]@db",
        "A ring-bearer walked 1234567890123456 miles through ASIA, 100%25 sure & proud.",
        {"cookie": "oatmeal", "cookies": ["ginger", "shortbread"], "api_key": {"type": "string"}},
        {
            "authorization": "approved",
            "api_key": "required",
            "next_page_token": BODY,
            "max_tokens": "4096abc",
        },
        {
            "authorization_url": "https://example.com/oauth2/authorize",
            "authorization_id": "iauth_1Nk2x9Lava99",
        },
        ["name", "api_key", "created_at", "cookie", "last_login2"],
        ["X-Api-Key", "Content-Type", "Accept"],
        {"prior_authorization": "PA-2024-00123", "cookie": {"sku": "SKU12345"}},
        '{"url":"http://h:80a","u":"a@b.com"} docker://ubuntu:22.04@sha256:0123',
        "apiKey: opts?.openAiApiKey, accessToken: myOwnServiceAccessToken; let cookie = c=>c.trim()",
        "curl h -H 'Authorization: Bearer $apiToken' && docker run -u 1000:1000 img; date -u +%H:%M:%S",
        "chart_v2_quarterly_revenue.png start_v1_migration_process() smart_admin_dashboard_controller",
    ],
)
def test_code_prose_and_plain_data_are_left_alone(innocent):
    assert hidden(innocent) == innocent


@pytest.mark.parametrize(
    "lookalike", [f"/AIza{BODY[:35]}+", f"+AKIA{'Z7' * 8}/", f"-hf_{BODY}-", f"_sk-{BODY}_"]
)
def test_base64_is_left_alone(lookalike):
    encode = base64.b64encode if lookalike[0] in "+/" else base64.urlsafe_b64encode
    for seed in range(50):
        before, after = (encode(random.Random(seed + each).randbytes(300)).decode() for each in (0, 99))
        line = (before[: seed // 2] + lookalike + after)[:76]
        for data in (
            f"data:image/png;base64,{before}{lookalike}{after}",
            f"{before[:76]}\n{line}\n{after[:76]}",
        ):
            assert hidden(data) == data
            assert hidden(data.replace("/", "\\/")) == data.replace("/", "\\/")
            if encode is base64.urlsafe_b64encode:  # It is never cut into lines.
                break
    image = tagged(b"\x89PNG\0" + base64.b64decode(f"A/AIza{BODY[:35]}+AA"))
    assert hidden(image) == image


@pytest.mark.parametrize(
    "piece",
    [
        "://a:",
        "://a:b@",
        "authorization:",
        "cookie=a=",
        "\\",
        "\x1b[",
        "%25",
        "curl ",
        "bearer ",
        "AIza/",
        '"api-key":"',
        "api_key=",
        "api_key=null|",
        "authorization:{",
        "authorization:<",
        "cookie:a=$X",
    ],
)
def test_no_text_makes_redaction_quadratic(piece):
    """Each would run into the test's time limit."""
    assert REDACTOR.text(f"{KEY} " + piece * (300_000 // len(piece))).startswith("[REDACTED] ")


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


def test_a_short_data_url_that_spells_a_key_stays(repo):
    url = "data:image/gif;base64,R0lGODlh/AIza" + "Sy0123456789abcdefghijklmnopqrstuvw"
    repo.record(result=url)
    assert result(repo.get("/runs/HEAD"))["result"]["result"] == url
