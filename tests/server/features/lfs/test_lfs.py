"""Git LFS, with the real client."""

import asyncio
import hashlib
import io
import json
import os
import random
import tarfile
import zipfile

import httpx
import pytest

from artifacts_server.client import AsyncClient, Client
from artifacts_server.server.features.forgetting.plans import scrubber_of
from tests.support.server import Namespace, bearer, error, message, result, wait_until

LARGE = random.Random(0).randbytes(5 << 20)
OID = hashlib.sha256(LARGE).hexdigest()
SECRET = "hunter2-hunter2"


@pytest.fixture
def lfs(git):
    git("lfs", "install", "--skip-repo")
    return git


def with_files(git, files):
    work = git.init()
    work("lfs", "track", "*.bin")
    work.commit(files)
    return work


def batch(repo, operation, objects, token=None, **fields):
    body = {
        "operation": operation,
        "objects": [{"oid": oid, "size": size} for oid, size in objects],
        **fields,
    }
    return httpx.post(
        f"{repo.url}/info/lfs/objects/batch", json=body, headers=bearer(token or repo.server.admin)
    )


def has(repo, oid):
    return repo.get(f"/lfs/{oid}").status_code == 200


def used(namespace):
    return result(namespace.get("/limits"))["used"]["bytes"]


def collect(repo, grace=0):
    return result(repo.request("POST", "/gc", json={"grace_seconds": grace}))


@pytest.mark.parametrize("login", ["password", "header", "helper"])
def test_push_and_clone(namespace, lfs, login):
    repo, token = namespace.repo("new"), namespace.mint("new", "append", create=True)
    remote, environment = repo.remote(token) if login == "password" else repo.url, {}
    if login == "header":
        lfs("config", "--global", "http.extraHeader", f"Authorization: Bearer {token}")
    elif login == "helper":
        repo.server.cli("git", "setup", HOME=lfs.home, XDG_CONFIG_HOME=lfs.home)
        environment = {"ARTIFACTS_TOKEN": repo.server.admin}
    work = with_files(lfs, {"a.bin": LARGE, "b.bin": b"small", "empty.bin": b""})
    work("push", remote, "main", **environment)
    lfs("clone", remote, "clone", **environment)
    assert (lfs.path / "clone/a.bin").read_bytes() == LARGE
    shown = result(repo.get())
    assert shown["lfs_size"] == len(LARGE) + 5 and used(namespace) == shown["size"] > shown["lfs_size"]
    assert "actions" not in batch(repo, "upload", [(OID, len(LARGE))]).json()["objects"][0]


def test_the_routes_that_read_a_file_can_give_its_bytes(repo):
    repo.put_lfs("a.bin", LARGE)
    result(repo.commit({"plain": "text", "lost.bin": repo.read("a.bin").decode().replace(OID, "0" * 64)}))
    assert OID.encode() in repo.read("a.bin") and repo.read("plain", lfs=True) == b"text"
    blob = result(repo.get("/tree"))["entries"][0]["hash"]
    link = result(repo.request("POST", "/links", json={"path": "a.bin"}))["url"]
    replies = [
        repo.get("/raw/main/a.bin", lfs=True),
        repo.get(f"/blob/{blob}", lfs=True),
        httpx.get(f"{link}&lfs=true"),
    ]
    assert [each.content == LARGE for each in replies] == [True] * 3 and repo.read("a.bin", lfs=True) == LARGE
    part = repo.request("GET", f"/lfs/{OID}", headers={"Range": "bytes=1000-4200000"})
    assert (part.status_code, part.content == LARGE[1000:4200001]) == (206, True)
    assert "LFS object not found" in message(repo.get("/file", ref="main", path="lost.bin", lfs=True))


def test_a_hash_gives_nothing_in_another_repo(repo):
    repo.put_lfs("a.bin", LARGE)
    other, wanted = repo.namespace.create("other"), [(OID, len(LARGE))]
    token = other.mint()
    result(other.commit({"a.bin": repo.read("a.bin").decode()}))
    assert batch(other, "download", wanted, token).json()["objects"][0]["error"]["code"] == 404
    assert not has(other, OID) and other.get("/file", ref="main", path="a.bin", lfs=True).status_code == 404
    upload = batch(other, "upload", wanted, token).json()["objects"][0]["actions"]["upload"]
    for wrong in (b"", LARGE[:-1], LARGE + b"x"):
        refused = httpx.put(upload["href"], content=wrong, headers=upload["header"])
        assert refused.status_code == 400 and "SHA-256" in refused.json()["message"]
    assert not has(other, OID) and result(other.get())["lfs_size"] == 0
    href = batch(repo, "download", wanted).json()["objects"][0]["actions"]["download"]["href"]
    assert [httpx.get(href, headers=each).status_code for each in ({}, bearer(token))] == [401, 403]
    reader = other.mint("read")
    assert batch(other, "upload", wanted, reader).status_code == 403
    assert httpx.put(upload["href"], content=LARGE, headers=bearer(reader)).status_code == 403
    for _ in range(2):
        assert httpx.put(upload["href"], content=LARGE, headers=upload["header"]).status_code == 200
    assert has(other, OID) and result(other.get())["lfs_size"] == len(LARGE)


def test_a_bad_batch_is_refused_clearly(repo):
    listed = batch(repo, "upload", [("../x", 1), (OID.upper(), 1), (OID, -1), ("1" * 64, 6 << 30)]).json()[
        "objects"
    ]
    assert [each["error"]["code"] for each in listed] == [422, 422, 422, 413] and "5 GiB" in str(listed[3])
    for reply, status in (
        (batch(repo, "delete", []), 400),
        (batch(repo, "upload", [], hash_algo="md5"), 409),
        (batch(repo, "upload", [], transfers=["tus"]), 422),
        (batch(repo.namespace.repo("absent"), "download", []), 404),
    ):
        assert reply.status_code == status and reply.json()["message"]


def test_limits_and_quotas_count_them(new_server, lfs):
    namespace = Namespace(new_server(max_lfs_bytes="6MiB", max_repo_bytes="8MiB"))
    repo = namespace.create()
    assert "MAX_LFS_BYTES" in with_files(lfs, {"a.bin": LARGE * 2}).fails("push", repo.remote(), "main")
    assert "MAX_LFS_BYTES" in message(repo.request("POST", "/lfs", content=iter([LARGE, LARGE])))
    repo.put_lfs("a.bin", LARGE)
    assert "MAX_REPO_BYTES" in message(repo.request("POST", "/lfs", content=iter([LARGE[1:]])))
    result(namespace.request("PUT", "/limits", json={"max_bytes": 7 << 20}))
    other = namespace.create("other")
    assert "max_bytes" in batch(other, "upload", [(OID, len(LARGE))]).json()["objects"][0]["error"]["message"]
    assert error(other.request("POST", "/lfs", content=iter([LARGE])))[0] == 429
    assert error(repo.request("POST", "/fork", json={"name": "fork"}))[0] == 429
    assert error(other.merge("main", source_repo="agent"))[0] == 429
    assert len([*namespace.server.data.glob(".state/lfs/*")]) == (0 if namespace.server.is_node else 1)
    repo.request("DELETE")
    assert used(namespace) == 0


def test_forks_and_merges_bring_the_objects(repo, lfs):
    namespace = repo.namespace
    work = with_files(lfs, {"a.bin": b"first"})
    work.commit({"a.bin": LARGE})
    work("push", repo.remote(), "main")
    fork, shallow, squashed = repo.fork("fork"), namespace.create("shallow"), repo.fork("squashed")
    result(shallow.request("POST", "/shallow-fork", json={"source": {"name": "agent"}}))
    assert has(shallow, OID) and not has(shallow, hashlib.sha256(b"first").hexdigest())
    aside = fork.put_lfs("c.bin", b"on another branch", branch="other")
    draft, final = fork.put_lfs("b.bin", b"draft"), fork.put_lfs("b.bin", b"final")
    result(repo.commit({"plain": "1"}))
    result(repo.merge("main", source_repo="fork", dry_run=True), 200)
    assert not has(repo, final)
    result(repo.merge("main", source_repo="fork"), 201)
    result(squashed.merge("main", source_repo="fork", strategy="squash"), 201)
    assert [has(each, oid) for each in (repo, squashed) for oid in (aside, draft, final)] == [
        0,
        1,
        1,
        0,
        0,
        1,
    ]
    fork.request("DELETE")
    clone = lfs.clone(repo)
    assert [(clone.path / name).read_bytes() for name in ("a.bin", "b.bin")] == [LARGE, b"final"]
    assert used(namespace) == sum(result(each.get())["size"] for each in (repo, shallow, squashed))


def test_collection_takes_only_what_no_kept_commit_points_at(repo):
    old = repo.put_lfs("a.bin", b"old")
    kept, dropped = repo.put_lfs("a.bin", b"kept"), repo.put_lfs("b.bin", LARGE, branch="side")
    unused = result(repo.request("POST", "/lfs", content=b"never committed"))["oid"]
    fork = repo.fork("fork", default_branch_only=False)
    result(repo.request("DELETE", "/refs/side"))
    assert collect(repo, grace=600)["freed"] == 0 and has(repo, dropped) and has(repo, unused)
    assert collect(repo)["freed"] > len(LARGE)
    assert [has(repo, oid) for oid in (old, kept, dropped, unused)] == [True, True, False, False]
    assert fork.read("b.bin", "side", lfs=True) == LARGE
    assert used(repo.namespace) == sum(result(each.get())["size"] for each in (repo, fork))


def test_a_purge_reaches_inside_them(new_server, lfs):
    repo = Namespace(new_server()).create()
    edge = (4 << 20) - 5  # The text lies across two blocks.
    work = with_files(lfs, {"a.bin": LARGE[:edge] + SECRET.encode() + LARGE[edge:], "b.bin": b"clean"})
    work("push", repo.remote(), "main")
    result(repo.request("POST", "/lfs", content=f"uploaded, not committed: {SECRET}"))
    fork = repo.fork("fork")
    preview = result(repo.request("POST", "/purge", json={"text": SECRET}))
    assert (preview["lfs_objects_changed"], preview["forks"]) == (2, [fork.full_name])
    fork.request("DELETE")
    done = result(repo.request("POST", "/purge", json={"text": SECRET, "confirm": True}))
    assert done["refs"] == preview["refs"] and done["size"] == used(repo.namespace)
    purged = (lfs.clone(repo).path / "a.bin").read_bytes()
    assert purged == LARGE[:edge] + b"[REDACTED]" + LARGE[edge:] and repo.read("b.bin", lfs=True) == b"clean"
    assert result(repo.get())["lfs_size"] == len(purged) + 5 and not repo.server.files_holding(SECRET)


def test_scrubbing_in_blocks_is_as_scrubbing_the_whole():
    chance, scrubber = random.Random(0), scrubber_of("aab/aa", b"")
    for _ in range(300):
        data = b"".join(chance.choices([b"a", b"aab/aa", b"b/aa", b"aab%2Faa", b"x" * 30], k=20))
        size = chance.randint(1, 40)
        blocks = [data[start : start + size] for start in range(0, len(data), size)]
        assert b"".join(scrubber.stream(blocks)) == scrubber.data(data)
        assert scrubber.finder.is_in_blocks(blocks) == (scrubber.data(data) != data)


@pytest.mark.one_machine
def test_memory_does_not_grow_and_files_go_with_their_last_repo(new_server):
    server = new_server(pack_grace_seconds=0)
    repo, folder = Namespace(server).create(), server.data / ".state/lfs"
    repo.put_lfs("warm.bin", LARGE)
    with server.peak_memory() as growth:
        oid = repo.put_lfs("a.bin", (LARGE for _ in range(50)))
        with server.api.stream("GET", f"{repo.namespace.path}/repos/agent/lfs/{oid}") as reply:
            assert sum(map(len, reply.iter_raw())) == 50 * len(LARGE)
        assert growth() < 50 << 20
    fork = repo.fork("fork")
    repo.request("DELETE")
    server.stop()
    (orphan := folder / f"{'0' * 64}-left-by-a-crash").touch()
    os.utime(orphan, (0, 0))
    server.start()
    wait_until(lambda: not orphan.exists())
    assert has(fork, OID) and len([*folder.iterdir()]) == 2
    fork.request("DELETE")
    wait_until(lambda: not any(folder.iterdir()))


@pytest.mark.one_machine
def test_backup_restore_check_and_adopt_cover_them(new_server, tmp_path):
    server, backup = new_server(), tmp_path / "backup"
    repo = Namespace(server).create()
    repo.put_lfs("a.bin", LARGE)
    repo.fork("fork")
    copied = [
        json.loads(server.cli("backup", backup, "--json").stdout).get("LFS files copied") for _ in range(2)
    ]
    assert copied == [1, None]
    server.cli("check")
    server.stop()
    for command in (("restore", backup), ("adopt", server.data)):
        copy = new_server(start=False)
        server.cli(*command, "--data", copy.data)
        assert Namespace(copy.start()).repo("fork").read("a.bin", lfs=True) == LARGE
        copy.cli("check")
    [file] = server.data.glob(".state/lfs/*")
    file.write_bytes(LARGE[:-1])
    assert file.name in (failed := server.cli("check", check=False)).stdout + failed.stderr
    assert "damaged" in server.cli("backup", tmp_path / "second", check=False).stderr
    server.start()
    assert "damaged" in message(repo.get(f"/lfs/{OID}"))


def test_the_clients_and_the_cli(repo, tmp_path):
    server, tokens = repo.server, iter([repo.mint(), repo.mint()])
    (file := tmp_path / "large").write_bytes(b"skipped" + LARGE)
    with Client(server.url, lambda: next(tokens)) as client, file.open("rb") as opened:
        client.revoke_token(repo.namespace.name, client.get_own_token().id)  # So the file is sent twice.
        opened.seek(7)
        stored = client.upload_lfs_object(repo.full_name, opened, oid=OID)
        client.create_commit(repo.full_name, "m", [{"path": "a.bin", "content": stored.pointer}])
        assert client.read_file(repo.full_name, "a.bin", lfs=True, offset=9, length=9) == LARGE[9:18]

    async def round_trip(sink):
        async with AsyncClient(server.url, server.admin) as client:
            stored = await client.upload_lfs_object(repo.full_name, io.BytesIO(LARGE[::-1]))
            await client.download_lfs_object(repo.full_name, stored.oid, sink)
        return sink.getvalue()

    assert asyncio.run(round_trip(io.BytesIO())) == LARGE[::-1]
    server.cli("commit", "create", repo.full_name, "-m", "m", "--put-lfs", "b.bin", "-", input="piped")
    assert server.cli("file", "get", repo.full_name, "b.bin", "--lfs").stdout == "piped"


def test_a_folders_import_brings_its_lfs_files(namespace, lfs):
    work = with_files(lfs, {"a.bin": b"first", "gone.bin": b"lost"})
    work.commit({"a.bin": b"second"})
    next((work.path / ".git/lfs").rglob(hashlib.sha256(b"lost").hexdigest())).unlink()
    repo = namespace.repo()
    assert "1 LFS pointers" in namespace.server.cli("repo", "import", repo.full_name, work.path).stderr
    assert [repo.read("a.bin", ref, lfs=True) for ref in ("HEAD~1", "HEAD")] == [b"first", b"second"]


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_an_archive_has_the_lfs_files(repo, kind):
    large, long_name = random.Random(0).randbytes(3_000_001), "é" * 80 + "/b.txt"
    result(
        repo.commit(
            [{"path": long_name, "content": "text"}, {"path": "run.sh", "content": "x", "mode": "100755"}]
        )
    )
    repo.put_lfs("models/a.bin", large)
    lost = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
    result(repo.commit({"lost.bin": lost}))
    reply = repo.get("/archive", format=kind, prefix="p")
    assert "lacks 1" in reply.headers["Artifacts-Messages"]
    if kind == "zip":
        with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
            files = {each.filename: archive.read(each) for each in archive.infolist() if not each.is_dir()}
            mode = archive.getinfo("p/run.sh").external_attr >> 16
    else:
        with tarfile.open(fileobj=io.BytesIO(reply.content)) as archive:
            files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
            mode = archive.getmember("p/run.sh").mode
    assert files == {
        f"p/{long_name}": b"text",
        "p/run.sh": b"x",
        "p/models/a.bin": large,
        "p/lost.bin": lost.encode(),
    }
    assert mode & 0o100


@pytest.mark.parametrize("size", [10, 300_000])
def test_git_warns_of_a_pointer_without_its_object(repo, lfs, size):
    work = with_files(lfs, {"a.bin": b"weights", "other": random.Random(0).randbytes(size)})
    pushed = work.attempt("push", "--no-verify", repo.remote(), "main")
    assert pushed.returncode == 0 and b"1 LFS objects are missing" in pushed.stderr
    work.commit({"b.bin": b"more", "other": random.Random(1).randbytes(size)})
    pushed = work.attempt("push", repo.remote(), "main")
    assert pushed.returncode == 0 and b"missing" not in pushed.stderr


def test_a_push_of_many_lfs_files_is_one_write(repo, lfs):
    work = with_files(lfs, {f"{number}.bin": f"file {number}" for number in range(150)})
    token = repo.mint(writes_per_minute=1)
    work("push", repo.remote(token), "main")
    assert repo.read("149.bin", lfs=True) == b"file 149" and repo.post_run(token).status_code == 429
    assert batch(repo, "download", [("0" * 64, 1)] * 1001).status_code == 413
