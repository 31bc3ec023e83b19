import asyncio
import io
import json
import tarfile
import zipfile

from artifacts_server.client import AsyncClient, Client
from tests.support.endpoint import Endpoint


def test_files_without_a_clone(repo, tmp_path):
    def cli(noun, verb, *arguments, **options):
        return repo.server.cli(noun, verb, repo.full_name, *arguments, cwd=tmp_path, **options)

    (tmp_path / "local").write_text("hello\nworld\n")
    cli(
        "commit",
        "create",
        "-m",
        "Add",
        "--put",
        "docs/a.txt",
        "local",
        "--put",
        "b",
        "-",
        "--expect",
        "b",
        "none",
        input="b\n",
    )
    assert (
        "expected"
        in cli("commit", "create", "-m", "x", "--delete", "b", "--expect", "b", "none", check=False).stderr
    )
    cli("ref", "create", "refs/tags/v1")
    cli("commit", "create", "-m", "Move", "--move", "docs", "manual", "--delete", "b")
    assert cli("file", "get", "manual/a.txt", "--offset=6", "--length=3").stdout == "wor"
    assert cli("file", "list", "-r", "--ref=v1").stdout.split()[7::4] == ["b", "docs", "docs/a.txt"]
    assert cli("file", "grep", "-i", "WORLD").stdout == "manual/a.txt:2:world\n"
    log = cli("commit", "log").stdout.splitlines()
    assert [line.split()[-1] for line in log] == ["SUBJECT", "Move", "Add"]
    assert "rename to manual/a.txt" in cli("commit", "diff", log[2][:12], "main").stdout
    assert "deleted" in cli("commit", "diff", "--stat").stdout
    cli("repo", "archive", "out.zip", "--ref=v1")
    assert "Ref not found" in cli("repo", "archive", "out.zip", "--ref=v2", check=False).stderr
    assert zipfile.Path(tmp_path / "out.zip", "b").read_text() == "b\n"
    cli("ref", "delete", "refs/tags/v1")
    assert [each["shortName"] for each in json.loads(cli("ref", "list", "--json").stdout)] == ["main"]


def test_managing_repos_and_webhooks(repo):
    def cli(*arguments):
        return json.loads(repo.server.cli(*arguments, "--json").stdout)

    namespace = repo.namespace.name
    assert cli("repo", "fork", repo.full_name, f"{namespace}-2/copy")["remote"].endswith(
        f"{namespace}-2/copy.git"
    )
    assert cli("repo", "update", repo.full_name, "--read-only", "--description=d")["read_only"]
    assert cli("repo", "update", repo.full_name, "--description=")["description"] is None
    assert cli("repo", "rename", repo.full_name, "new")["read_only"]
    with Endpoint(lambda _: (204, b"")) as receiver:
        created = cli("webhook", "create", f"{namespace}/new*", receiver.url, "--type=pushed")
        assert [(each["repo"], each["types"]) for each in cli("webhook", "list", namespace)] == [
            ("new*", ["pushed"])
        ]
        cli("webhook", "delete", namespace, created["id"])
    assert "updated" in repo.server.cli("event", "list", namespace).stdout


def test_the_clients(repo):
    server, name = repo.server, repo.full_name
    with Client(server.url, server.admin) as client:
        commit = client.create_commit(name, "Add", [{"path": "a", "content": b"\xff\0\1"}])
        assert client.read_commit(name, commit.hash) == commit
        [entry] = client.read_tree(name, commit.tree_hash)
        assert client.read_blob(name, entry.hash, offset=1) == b"\0\1"

    async def download():
        async with AsyncClient(server.url, server.admin) as client:
            await client.download_archive(name, file := io.BytesIO())
            return file.getvalue()

    with tarfile.open(fileobj=io.BytesIO(asyncio.run(download()))) as tar:
        assert tar.extractfile("a").read() == b"\xff\0\1"
