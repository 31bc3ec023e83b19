import json

import pytest


def as_json(server, *arguments, **options):
    return json.loads(server.cli(*arguments, "--json", **options).stdout)


def test_namespaces_and_repos(namespace):
    server, name = namespace.server, f"{namespace.name}/ada"
    assert as_json(server, "namespace", "create", namespace.name)["repo_count"] == 0
    assert (
        namespace.repo("ada").url
        in server.cli("repo", "create", name, "--description", "[red]\x1b[2Jx").stdout
    )
    assert r"[red]\x1b[2Jx" in server.cli("repo", "list", namespace.name).stdout
    assert as_json(server, "repo", "get", name)["default_branch"] == "main"
    assert namespace.name in server.cli("namespace", "list").stdout
    assert as_json(server, "namespace", "get", namespace.name)["repo_count"] == 1
    server.cli("repo", "delete", name)
    server.cli("namespace", "delete", namespace.name)
    assert namespace.get().status_code == 404


def test_a_list_follows_its_pages(namespace):
    for number in range(205):
        namespace.create(f"r{number}")
    assert len(as_json(namespace.server, "repo", "list", namespace.name)) == 205
    assert len(as_json(namespace.server, "repo", "list", namespace.name, "--limit", 201)) == 201
    assert len(as_json(namespace.server, "token", "list", namespace.name)) == 205


def test_tokens(repo):
    server = repo.server
    [token] = server.cli(
        "token", "create", repo.full_name, "--scope", "read", "--ttl", "1h"
    ).stdout.splitlines()
    server.cli("key", "rotate")
    inspected = as_json(server, "token", "inspect", input=f"\ufeff{token}\r\n")
    assert (inspected["repo"], inspected["scope"], inspected["state"]) == (repo.name, "read", "active")
    assert inspected["key_id"] in [each["id"] for each in as_json(server, "key", "list")[1:]]
    listed = server.cli("token", "list", repo.full_name).stdout
    assert inspected["id"] in listed and "art_v1" not in listed
    assert (
        "needs the admin scope"
        in server.cli("repo", "delete", repo.full_name, check=False, ARTIFACTS_TOKEN=token).stderr
    )
    server.cli("token", "revoke", repo.namespace.name, inspected["id"])
    assert as_json(server, "token", "inspect", token)["state"] == "revoked"


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["repo", "get", "demo/missing"], {}, "Repository not found"),
        (["repo", "get", "demo"], {}, "NAMESPACE/REPO"),
        (["repo", "delete", "demo/.."], {}, "not a valid name"),
        (["repo", "get"], {}, "Missing argument"),
        (["token", "create", "demo/*", "--ttl", "soon"], {}, "not a duration"),
        (["token", "create", "demo/*", "--ttl", "5s"], {}, "ttl"),
        (["token", "inspect", "junk"], {}, "not a minted token"),
        (["namespace", "list"], {"ARTIFACTS_TOKEN": "wrong"}, "Invalid or expired token"),
        (["namespace", "list"], {"ARTIFACTS_TOKEN": "a\nb"}, "characters that no token has"),
        (["namespace", "list"], {"ARTIFACTS_DATA": "nowhere"}, "no token: set ARTIFACTS_TOKEN"),
        (["namespace", "list"], {"ARTIFACTS_URL": "localhost"}, "must start with http"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(server, arguments, environment, cause):
    done = server.cli(*arguments, check=False, **environment)
    [line] = done.stderr.splitlines()
    assert cause in line and not done.stdout


def test_a_stopped_server_is_named(new_server):
    server = new_server()
    server.stop()
    assert f"cannot reach the server at {server.url}" in server.cli("namespace", "list", check=False).stderr


def test_after_setup_plain_git_needs_no_token(repo, git):
    git("config", "--global", "credential.helper", "store")
    for _ in range(2):
        repo.server.cli("git", "setup", HOME=git.home, XDG_CONFIG_HOME=git.home)
    repo.record()
    git("clone", repo.url, "copy")
    copy = git.at(git.path / "copy")
    tip = copy.commit({"click.py": "raise SystemExit('imported from the work tree')"})
    copy("push")
    assert git.refs(repo) == {"refs/heads/main": tip}
    assert "not found" in git.fails("clone", repo.namespace.repo("missing").url)
    reader = repo.mint("read")
    copy("fetch", ARTIFACTS_TOKEN=reader)
    assert "needs the append scope" in copy.fails("push", "origin", "main:other", ARTIFACTS_TOKEN=reader)
    assert not [path for path in git.home.rglob("*") if path.is_file() and "art_v1" in path.read_text()]


def test_the_helper_answers_only_for_its_own_server(repo):
    question = f"protocol=https\nhost=example.com\npath=git/{repo.full_name}.git\n"
    assert repo.server.cli("git", "credential", "get", input=question).stdout == ""


RUNS = [{"id": f"e{number}", "code": f"// Café {number}", "status": "completed"} for number in range(3)]
LINES = [json.dumps(run, ensure_ascii=False) for run in RUNS]


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES).encode(),
        ("\r\n\r\n".join(LINES) + "\r\n \r\n").encode("utf-8-sig"),
        json.dumps(RUNS, indent=2).encode(),
        json.dumps({"runs": RUNS}).encode(),
        "".join(json.dumps(run, indent=2) for run in RUNS).encode(),
    ],
    ids=["lines", "bom-crlf-blank", "array", "batch", "pretty"],
)
def test_run_push_reads_files_as_people_save_them(repo, tmp_path, data):
    (tmp_path / "runs").write_bytes(data)
    repo.server.cli("run", "push", repo.full_name, tmp_path / "runs")
    assert [run["intent"] for run in repo.get("/runs").json()["result"]] == ["Café 2", "Café 1", "Café 0"]


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ("{oops", "line 5: not valid JSON"),
        ("7", "line 5: a run must be a JSON object"),
        ('{"code": "x"}', "line 5: Invalid status: Field required (nothing was recorded)"),
        ('{"code": "x", "status": "completed", "id": "e0"}', "line 5: execution e0 is already recorded"),
    ],
)
def test_run_push_names_the_line_at_fault(repo, last_line, cause):
    done = repo.server.cli(
        "run", "push", repo.full_name, "-", input="\n".join([*LINES, "", last_line]), check=False
    )
    assert cause in done.stderr and repo.get("/runs").json()["result"] == []


def test_runs_and_examples(repo):
    server, name, namespace = repo.server, repo.full_name, repo.namespace.name
    many = [{"id": f"n{number}", "code": "\x1b[2J", "status": "error"} for number in range(450)]
    receipts = as_json(server, "run", "push", name, "-", input=json.dumps(many + RUNS))
    assert len(as_json(server, "run", "log", name, "--status", "error", "-n", 999)) == 450
    assert receipts[-2]["sha"][:12] in server.cli("run", "log", namespace, "--search", "cafe 1").stdout
    assert "\\x1b[2J" in server.cli("run", "show", name, "n7").stdout
    added = as_json(server, "example", "add", name, "--scope", "s", "--task", "t")
    assert (added["sha"], added["question"]) == (receipts[-1]["sha"], "Café 2")
    assert (
        "```js\n// Café 2\n```"
        in server.cli("example", "search", namespace, "Café", "--scope", "s", "--prompt").stdout
    )
    child = repo.record(trailers={"Codemode-Examples": f"{repo.name}@{added['sha'][:12]}"})
    unrelated = server.cli("example", "search", namespace, "Who won the race?", "--scope", "s", "--prompt")
    assert unrelated.stdout == "" and "Left out 1" in unrelated.stderr
    only_verified = ("example", "search", namespace, "Café", "--scope", "s", "--verified")
    assert as_json(server, *only_verified) == []
    (
        server.cli("run", "judge", name, added["sha"], "--right"),
        server.cli("run", "judge", name, child, "--wrong"),
    )
    assert "### Verified example 1" in server.cli(*only_verified, "--prompt").stdout
    heads, row = (line.split()[5:9] for line in server.cli("example", "list", namespace).stdout.splitlines())
    assert dict(zip(heads, row, strict=True)) == {
        "VERDICT": "right",
        "CONFIDENCE": "1.0",
        "RIGHT": "0",
        "WRONG": "1",
    }
    assert child[:12] in server.cli("example", "mark", namespace, added["id"], "--wrong").stdout
    assert [each["ok"] for each in as_json(server, "example", "list", namespace)] == [False]
    server.cli("example", "delete", namespace, added["id"])
    assert repo.namespace.get("/examples").json()["result"] == []


def test_run_push_says_when_it_finds_no_run(repo, tmp_path):
    (file := tmp_path / "runs.jsonl").write_text("\n")
    for path in (file, tmp_path):
        assert "no runs" in repo.server.cli("run", "push", repo.full_name, path, check=False).stderr
