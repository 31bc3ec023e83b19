"""What the site must do that takes no browser to see. The rest is in tests/browser."""

import html
import re
import subprocess

import httpx
import pytest

from tests.support.server import BIN, clean_environment, result
from tests.support.site import links, text


def test_signing_in(server, repo):
    wanted = httpx.get(f"{server.url}/ui/{repo.full_name}/files?path=a", follow_redirects=True)
    assert "Invalid or expired token" in text(httpx.post(wanted.url, data={"token": "art_v1_x"}), 401)
    signed_in = httpx.post(wanted.url, data={"token": server.admin}, headers={"Origin": server.url})
    assert signed_in.headers["Location"] == f"./{repo.full_name}/files?path=a"
    [cookie] = signed_in.cookies.values()
    assert server.admin not in cookie and repo.get(token=cookie).status_code == 401
    for elsewhere in ("//other.invalid", "../v1", "a/../..", "a/%2E%2e/.%2e", "a\\..", "a\r\nb: c"):
        assert (
            httpx.post(wanted.url, params={"next": elsewhere}, data={"token": server.admin}).headers[
                "Location"
            ]
            == "./"
        )
    for headers in ({"Origin": "http://other.invalid"}, {"Sec-Fetch-Site": "same-site"}):
        assert httpx.post(wanted.url, data={"token": server.admin}, headers=headers).status_code == 403


def test_signing_in_again_ends_the_first_cookie(site, server, namespace):
    first = dict(site.cookies)
    site.post("_sign-in", data={"token": server.admin})
    assert site.get("").status_code == 200 and dict(site.cookies) != first
    assert "_sign-in" in httpx.get(f"{server.url}/ui/", cookies=first).headers["Location"]


def test_a_form_needs_the_key_of_its_session(visit, namespace):
    mine, other = (visit(namespace.mint("*", "admin")) for _ in range(2))
    keys = [re.search(r'form_key" value="(\w+)', each.get(namespace.name).text)[1] for each in (other, mine)]
    form = {"repo": "*", "scope": "read", "ttl": "3600"}
    assert [
        mine.post(f"{namespace.name}/_tokens", data={**form, "form_key": key}).status_code
        for key in ("é", *keys)
    ] == [403, 403, 201]


def test_a_token_sees_only_what_it_covers(visit, namespace):
    mine, theirs = namespace.create("mine"), namespace.create("theirs")
    taught = mine.record(session="s", example={"scope": "open", "task": "t", "question": "public question"})
    hidden = theirs.record(
        intent="private intent",
        session="s",
        model="private",
        labels={"private": 1},
        log=[{"connector": "private", "method": "m", "error": "private"}],
        trailers={"Codemode-Examples": f"mine@{taught}"},
        example={"scope": "closed", "task": "t", "question": "private question"},
    )
    learned = mine.record(trailers={"Codemode-Examples": f"theirs@{hidden}"})
    closed, opened = (each["id"] for each in result(namespace.get("/examples")))
    client, home = visit(mine.mint("read", examples=["open"])), namespace.name
    for path in (
        "",
        "?by=model",
        "/_runs",
        "/_sessions",
        "/_review",
        "/_scopes/open",
        "/_session?session=s",
        "/_examples",
        f"/_examples/{opened}",
        f"/mine/runs/{taught}",
        f"/mine/runs/{learned}",
        "/_tokens",
    ):
        shown = text(client.get(home + path)).replace(f"theirs@{hidden}", "")
        assert not re.search("private|theirs|closed|Mark wrong|Revoke", shown), path
    assert "2 completed" in text(client.get(home)) and "dashed line" in text(
        client.get(f"{home}/_examples/{opened}")
    )
    for path in (
        "/theirs",
        f"/theirs/runs/{hidden}",
        "/theirs/files",
        "/theirs/branches",
        "/theirs/commits",
        f"/theirs/commits/{hidden}",
        "/theirs/raw?ref=main&path=run.js",
        f"/_examples/{closed}",
        "/theirs/merge",
        "/theirs/blame?path=run.js",
        f"/theirs/blobs/{hidden}",
        "/_scopes/closed",
        "/_review?scope=closed",
        "/_sessions?repo=theirs",
        "/_runs?repo=theirs",
        f"/_compare?run=mine@{taught}&run=theirs@{hidden}",
        "/_examples?scope=closed&question=q",
        "x",
    ):
        assert client.get(home + path).status_code == 403, path


def test_empty_states_give_commands_that_work(visit, namespace, tmp_path):
    client = visit(namespace.mint("*", "admin"))
    (tmp_path / "note.txt").write_text("hello")
    for path in ("", "/agent-ada/files", "/agent-ada/runs", "/_examples"):
        page = client.get(namespace.name + path).text
        command = html.unescape(re.search(r'class="empty">.*?<pre[^>]*>(.*?)</pre>', page, re.DOTALL)[1])
        environment = clean_environment(ARTIFACTS_TOKEN=namespace.server.admin, PATH=f"{BIN}:/usr/bin:/bin")
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment, capture_output=True)
        assert "ARTIFACTS_DATA" not in command
    assert 'class="empty"' not in client.get(f"{namespace.name}/_examples").text


@pytest.mark.parametrize("key", ["via", "caller"])
def test_a_direct_call_is_labelled(visit, repo, key):
    sha = repo.record(log=[{"connector": "c", "method": "m", key: "direct"}])
    assert ">direct<" in visit(repo.mint("read")).get(f"{repo.full_name}/runs/{sha}").text


def test_repos_are_paged(visit, namespace):
    for number in range(27):
        namespace.create(f"repo{number}x")
    client = visit(namespace.server.admin)
    pages = [text(client.get(namespace.name, params={"page": page})) for page in (1, 2)]
    assert [(len(re.findall(r"repo\d+x", page)), "Next" in page) for page in pages] == [
        (25, True),
        (2, False),
    ]


def test_huge_binary_and_odd_content_stays_small_and_readable(visit, repo, git):
    calls = [
        {"connector": "c", "method": "m", "args": {"n": n}, "result": ["x" * 50] * 100} for n in range(1000)
    ]
    with_nul = repo.record(code="// a\0b", updatedAt=0)
    huge = repo.record(
        code="/* `" * 500_000,
        log=calls,
        result=[[1] * 1000] * 100,
        logs=["\ud800 \x1b[31m \u202e"] * 50_000,
        updatedAt=253402300799000,
    )
    work = git.clone(repo)
    files = {
        "long.js": "let a = 1;\n" * 900_000,
        "latin": "café".encode("latin-1"),
        "bin": bytes(range(256)) * 9000,
        "crlf": "\ufeffa\r\nb\r\n",
        "\udcff": "",
        "two\nlines": "",
    }
    pushed = work.commit(
        {
            **files,
            "calls.jsonl": b'\xff\n[1]\n{"state": [], "connector": {}}\n',
            "result.json": '{"logs": 3}',
        },
        "odd\n\nCodemode-Execution: e\nCodemode-Status: completed",
    )
    work("push")
    client = visit(repo.mint("read"))
    for path, wanted in {
        "": "odd",
        "/..": "3 completed",
        f"/runs/{huge}": r"\ud800 \x1b[31m \u202e",
        f"/runs/{huge}?calls=950": '"n": 999',
        f"/runs/{pushed}": "3 calls",
        f"/commits/{pushed}": "8 files changed",
        f"/runs/{with_nul}": r"// a\x00b",
        "/files": r"\xff",
        "/files?ref=main": r"two\nlines",
        r"/files?path=\xff": "0 Bytes",
        "/files?path=long.js": "Only the start",
        "/files?path=latin": r"caf\xe9",
        "/files?path=bin": "0010  10 11 12",
        "/files?path=crlf": "a\nb\n",
    }.items():
        response = client.get(repo.full_name + path)
        assert wanted in text(response) and len(response.content) < 1_500_000, path


def test_bad_addresses_get_a_page_that_names_the_cause(visit, repo):
    repo.record()
    client = visit(repo.server.admin)
    for path in (
        "?cursor=x",
        "?status=%00",
        "/runs/none",
        "/runs/%ff%00",
        "/runs/HEAD?calls=-1",
        "/files?path=%00",
        "/files?path=none",
        "/raw",
        "/raw?ref=main&path=/",
        "/commits/none",
        "/commits?offset=x",
        "/branches?page=x",
        "/no/such/page",
        "/../_examples/%00",
        "/..?span=x",
        "/..?page=0",
        "/..?by=label:",
        "?lacks=x",
        "?newer=x",
        "/runs/HEAD?call=x",
        "/merge",
        "/commits?ref=none",
        "/commits/HEAD?path=none",
        "/../_compare",
        "/../_compare?run=agent@none&run=%00",
        "/../_session",
        "/../_review?skipped=x",
        "/../_review?scope=%00",
        "/../_scopes/%00",
        "/../_scopes/none",
        "/../_sessions?cursor=x",
        "/..?by=label:%00",
        "/..?search=%00",
        "/blame",
        "/blame?path=none",
        "/blame?path=%00",
        "/commits?path=../a",
        "/commits?ref=none",
        f"/blobs/{'0' * 40}",
        "/../_session?session=none",
        "/../_runs?repo=none",
        "/../_examples?state=x",
        "/../_tokens?search=%00",
        "/../_tokens/none/revoke",
        "/../../none/_runs",
        "/../../none/_examples",
        "/../_tokens?state=x",
        "/../../none",
    ):
        response = client.get(repo.full_name + path)
        assert response.status_code in (400, 404) and 'role="alert"' in response.text, path
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert client.get(f"{repo.full_name}/", follow_redirects=True).status_code == 200
    assert client.get(f"{repo.server.url}/", follow_redirects=True).url.path == "/ui/"


@pytest.mark.parametrize("rest", ["/", "/runs/HEAD~1", "/files/?path=run.js", "/commits?ref=main~1"])
def test_a_deep_link_survives_signing_in(repo, rest):
    repo.record(), repo.record()
    with httpx.Client(follow_redirects=True) as browser:
        form = browser.get(wanted := f"{repo.server.url}/ui/{repo.full_name}{rest}")
        arrived = browser.post(form.url, data={"token": repo.server.admin})
    assert arrived.status_code == 200 and str(arrived.url) == wanted.replace("/?", "?").removesuffix("/")


def test_an_ended_sign_in_says_why(visit, repo):
    minted = result(repo.namespace.request("POST", "/tokens", json={"repo": repo.name}))
    revoked, copied = (visit(minted["plaintext"]) for _ in range(2))
    page, cookies = revoked.get(repo.full_name), dict(copied.cookies)
    # A tab from before the last sign-in has another form key.
    assert "You have signed out" in text(copied.send_form(page, "_sign-out"))
    assert "signed out" in text(httpx.get(page.url, cookies=cookies, follow_redirects=True))
    repo.namespace.request("DELETE", f"/tokens/{minted['id']}")
    assert "its token was revoked" in text(revoked.get(repo.full_name))
    assert "was not carried out" in text(
        revoked.send_form(page, f"{repo.full_name}/runs/HEAD", verdict="right")
    )
    # A browser drops a cookie when it expires.
    assert "has expired" in text(
        httpx.get(page.url, headers={"Referer": str(page.url)}, follow_redirects=True)
    )
    assert "has ended" not in text(httpx.get(page.url, follow_redirects=True))
    assert copied.post("_sign-out", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_an_empty_server_leads_to_a_first_run_and_has_a_cookie_of_its_own(new_server, visit, site, tmp_path):
    def run_commands(page, **more):
        commands = html.unescape(
            re.findall(r'<pre class="command"[^>]*>(.*?)</pre>', page.text, re.DOTALL)[0]
        )
        environment = clean_environment(
            ARTIFACTS_URL=empty.url, ARTIFACTS_DATA=empty.data, PATH=f"{BIN}:/usr/bin:/bin", **more
        )
        subprocess.run(
            ["bash", "-ec", commands], check=True, cwd=tmp_path, env=environment, capture_output=True
        )

    empty = new_server()
    first = visit(empty.admin, empty)
    assert not set(first.cookies) & set(site.cookies)
    welcome, form = first.get(""), first.get("", params={"namespace": "team"})
    assert "Tokens" in [words for _, words in links(welcome)] and "does not exist" in text(form)
    minted = first.send_form(form, form.url, repo="*", scope="append", ttl="3600", create="on")
    assert "No repos yet" in text(first.follow(first.get(""), "team"))
    run_commands(minted, TOKEN=re.search(r'id="minted"[^>]*>([^<]*)', minted.text)[1])
    run_commands(welcome)
    assert all("1 completed" in text(first.get(name)) for name in ("team", "demo"))
