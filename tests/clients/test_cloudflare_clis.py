"""Cloudflare's own command lines, pointed at this server."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.server import result

pytestmark = pytest.mark.clients

PROGRAMS = Path(__file__).with_name("node_modules") / ".bin"


@pytest.fixture
def run(server, tmp_path):
    def run(program, *arguments, check=True, **changes):
        environment = {
            "PATH": os.environ["PATH"],
            "CLOUDFLARE_API_BASE_URL": f"{server.url}/client/v4",
            "CLOUDFLARE_BASE_URL": f"{server.url}/client/v4",
            "CLOUDFLARE_API_TOKEN": server.admin,
            "CLOUDFLARE_ACCOUNT_ID": "0123456789abcdef0123456789abcdef",
            # These keep every request on loopback: no telemetry, and no check for updates.
            **dict.fromkeys(
                ["CI", "DO_NOT_TRACK", "WRANGLER_HIDE_BANNER", "WRANGLER_NO_SKILLS_UPDATE_PROMPTS"], "true"
            ),
            **dict.fromkeys(
                [
                    "CF_SEND_TELEMETRY",
                    "WRANGLER_SEND_METRICS",
                    "WRANGLER_SEND_ERROR_REPORTS",
                    "WRANGLER_WRITE_LOGS",
                ],
                "false",
            ),
            "DO_NOT_TRACK": "1",
            **dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"], str(tmp_path)),
            **changes,
        }
        done = subprocess.run(
            [PROGRAMS / program, "artifacts", *arguments],
            cwd=tmp_path,
            env={name: value for name, value in environment.items() if value},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return done.stdout if check else done.stdout + done.stderr

    return run


def test_cf_on_all_19_routes(run, namespace, git, remote):
    name, here = namespace.name, ("--namespace", namespace.name)

    def text(*arguments, **options):
        return run("cf", "namespaces", *arguments, **options)

    def cf(*arguments, **options):
        return json.JSONDecoder().raw_decode(text(*arguments, **options).lstrip())[0]

    assert cf("create", *here)["jurisdiction"] == "unrestricted"
    assert name in [each["namespace"] for each in cf("list", "--limit", "200", CLOUDFLARE_ACCOUNT_ID="")]
    created = cf("repos", "create", name, "--name", "r1", "--description", "d", "--default-branch", "main")
    assert cf("get", name)["repo_count"] == 1

    copy = git.init()
    first, _ = copy.commit({"a/b c.txt": "hello\n"}), copy.commit()
    copy(
        "-c",
        f"http.extraHeader=Authorization: Bearer {created['token']}",
        "push",
        created["remote"],
        "main",
        "main:feat/x",
    )
    assert cf("repos", "get", "r1", *here)["last_push_at"]
    [logged] = cf("repos", "logs", "get", "r1", *here, "--ref", "feat/x", "--limit", "2", "--offset", "1")
    assert logged == cf("repos", "commits", "get", first, *here, "--name", "r1")
    assert [
        each["name"] for each in cf("repos", "trees", "get", logged["treeHash"], *here, "--name", "r1")
    ] == ["a"]
    assert (
        text("repos", "blobs", "get", copy("rev-parse", "HEAD:a/b c.txt"), *here, "--name", "r1") == "hello\n"
    )
    assert text("repos", "files", "get", "r1", *here, "--ref", "feat/x", "--path", "a/b c.txt") == "hello\n"
    assert text("repos", "raw", "get", "a/b c.txt", *here, "--name", "r1", "--ref", "feat/x") == "hello\n"

    assert cf("repos", "fork", "r1", *here, "--body", '{"name":"r2"}')["objects"] == 7
    assert cf(
        "repos", "import", "r3", *here, "--url", remote.address(copy), "--branch", "main", "--depth", "1"
    )["token"]
    listed = cf(
        "repos", "list", *here, "--limit", "2", "--search", "r", "--sort", "name", "--direction", "asc"
    )
    assert [each["name"] for each in listed] == ["r1", "r2"]

    token = cf("tokens", "create", name, "--repo", "r1", "--scope", "read", "--ttl", "600")
    git.clone(namespace.repo("r1"), token=token["plaintext"])
    text("tokens", "revoke", token["id"], *here, "--force")
    tokens = cf(
        "repos", "tokens", "list", *here, "--name", "r1", "--state", "all", "--page", "1", "--per-page", "5"
    )
    assert [each["state"] for each in tokens] == ["active", "revoked"]

    assert "not empty" in text("delete", name, "--force", check=False)
    for repo in ("r1", "r2", "r3"):
        text("repos", "delete", repo, *here, "--force")
    text("delete", name, "--force")
    assert namespace.get().status_code == 404


def test_wrangler_on_its_7_commands(run, namespace, git):
    here = ("--namespace", namespace.name)

    def wrangler(*arguments, **options):
        return json.loads(run("wrangler", *arguments, "--json", **options))

    names = [namespace.create(f"many-{number}").name for number in range(120)]
    assert wrangler(
        "repos", "create", "r1", *here, "--description", "d", "--default-branch", "trunk", "--read-only"
    )["token"]
    assert [each["name"] for each in wrangler("repos", "list", *here)] == ["r1", *names[::-1]]
    assert "ready" in run("wrangler", "repos", "list", *here)
    assert wrangler("repos", "get", "r1", *here) == result(namespace.repo("r1").get())
    assert namespace.name in [
        each["namespace"] for each in wrangler("namespaces", "list", CLOUDFLARE_ACCOUNT_ID="")
    ]
    assert wrangler("namespaces", "get", namespace.name)["repo_count"] == 121
    token = wrangler("repos", "issue-token", "r1", *here, "--scope", "read", "--ttl", "600")["plaintext"]
    assert git.clone(namespace.repo("r1"), token=token)("branch", "--show-current") == "trunk"
    run("wrangler", "repos", "delete", "r1", *here, "--force")
    assert "Repository not found" in run("wrangler", "repos", "get", "r1", *here, check=False)
