import io
import random
import tarfile
import zipfile

import pytest

from tests.support.protocol import ACCEPTED, blob, commit, oid, push_objects, tree
from tests.support.server import Namespace, error, message, result

LARGE = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def work(repo, git):
    """Two commits on main, a branch with a slash, and an annotated tag."""
    copy = git.init()
    copy.first = copy.commit(
        {"README.md": "hello\n", "a/b c.txt": "one\ntwo\n", "a/d/é.py": "Été = 1\r\n"}, "first"
    )
    copy("tag", "-a", "v1", "-m", "release")
    copy("branch", "feat/x")
    (copy.path / "link").symlink_to("README.md")
    (copy.path / "tool").write_text("#!/bin/sh\n")
    (copy.path / "tool").chmod(0o755)
    copy("mv", "README.md", "READ.md")
    copy.second = copy.commit({"a/b c.txt": "one\n2\nthree\n", "large.bin": LARGE}, "second\n\nbody")
    copy("push", "--mirror", repo.remote())
    return copy


def hashes(response):
    return [each["hash"] for each in result(response)]


def test_log_and_commit(repo, work):
    newest, _ = result(repo.get("/log"))
    seconds = int(work("log", "-1", "--format=%ct"))
    who = {"name": "Test", "email": "test@example.com"}
    assert (
        newest
        == result(repo.get(f"/commit/{work.second}"))
        == {
            "hash": work.second,
            "treeHash": work("rev-parse", "HEAD^{tree}"),
            "message": "second\n\nbody",
            "author": who,
            "committer": who,
            "parents": [work.first],
            "authoredAt": int(work("log", "-1", "--format=%at")),
            "committedAt": seconds,
        }
    )
    for ref in (
        "v1",
        "feat/x",
        "refs/heads/feat/x",
        work.first,
        work.first[:9],
        work("rev-parse", "v1"),
        "main~1",
        "HEAD^",
    ):
        assert hashes(repo.get("/log", ref=ref)) == [work.first], ref
    assert hashes(repo.get("/log", offset=1, limit=5000)) == [work.first]
    for ref in ("nothing", "0" * 40, "main~2", work("rev-parse", "HEAD^{tree}"), "--all"):
        assert hashes(repo.get("/log", ref=ref)) == []
    assert error(repo.get("/log", limit=0)) == error(repo.get("/commit/abc")) == (400, 10100)
    assert message(repo.get(f"/commit/{newest['treeHash']}")) == "Commit not found"


def test_a_long_log_is_clamped_and_can_be_entered_anywhere(repo):
    runs = [{"code": f"{number}", "status": "completed"} for number in range(600)]
    shas = [
        each["sha"]
        for _ in range(2)
        for each in result(repo.request("POST", "/runs/batch", json={"runs": runs}))
    ]
    assert hashes(repo.get("/log", limit=2000)) == shas[::-1][:1000]
    assert hashes(repo.get("/log", offset=1150, limit=3)) == shas[::-1][1150:1153]
    assert hashes(repo.get("/log", offset=1200)) == []


def test_trees_agree_with_git(repo, work):
    entries = result(repo.get(f"/tree/{work.second}"))
    assert entries == result(repo.get(f"/tree/{work('rev-parse', 'HEAD^{tree}')}"))
    assert [(each["name"], each["mode"], each["type"], each["size"]) for each in entries] == [
        ("READ.md", "100644", "blob", 6),
        ("a", "40000", "tree", None),
        ("large.bin", "100644", "blob", len(LARGE)),
        ("link", "120000", "symlink", 9),
        ("tool", "100755", "exec", 10),
    ]
    assert error(repo.get(f"/tree/{entries[0]['hash']}")) == (404, 10200)

    expected = work("ls-tree", "-r", "-t", "-z", "--name-only", "HEAD").strip("\0").split("\0")
    for limit in (1, 2, 100):
        seen, query = [], {"recursive": True, "limit": limit}
        while (page := result(repo.get("/tree", **query)))["truncated"]:
            seen += page["entries"]
            query |= {"cursor": page["cursor"], "ref": "v1"}  # A cursor stays on its first snapshot.
        assert [each["path"] for each in seen + page["entries"]] == expected
    shallow = result(repo.get("/tree", path="a/", recursive=True, max_depth=1))
    assert ([each["path"] for each in shallow["entries"]], shallow["incomplete"]) == (
        ["a/b c.txt", "a/d"],
        True,
    )
    assert error(repo.get("/tree", path="tool")) == (404, 10200)


def test_sizes_of_deltas(repo, git):
    copy, text = git.init(), random.Random(1).randbytes(150_000).hex()
    copy.commit({f"file{number}": text[: 200_000 + 1000 * number] for number in range(20)})
    copy("push", repo.remote(), "main")
    entries = result(repo.get("/tree"))["entries"]
    assert {each["name"]: each["size"] for each in entries} == {
        f"file{n}": 200_000 + 1000 * n for n in range(20)
    }
    assert result(repo.get())["size"] < 500_000


def test_files_and_blobs(repo, work):
    assert (
        repo.read("a/b c.txt", "feat/x") == repo.get("/raw/feat%2Fx/a%2Fb%20c.txt").content == b"one\ntwo\n"
    )
    assert repo.get("/raw/main/a/d/é.py").text == "Été = 1\r\n"
    large = repo.get(f"/blob/{work('rev-parse', 'HEAD:large.bin')}")
    assert (large.content, large.headers["content-type"]) == (LARGE, "application/octet-stream")
    assert (
        repo.request(
            "GET", "/raw/main/large.bin", headers={"If-None-Match": large.headers["etag"]}
        ).status_code
        == 304
    )
    for path in (
        "/raw/feat/x/README.md",
        "/raw/main/a",
        "/raw/main/tool/x",
        "/raw/main/%2F",
        f"/blob/{work.first}",
    ):
        assert error(repo.get(path)) == (404, 10200), path
    assert error(repo.get("/file", path="tool")) == (400, 10100)


@pytest.mark.parametrize(
    ("path", "data"), [("large.bin", LARGE), ("READ.md", b"hello\n")], ids=["large", "small"]
)
def test_byte_ranges(repo, work, path, data):
    def ranged(span, **headers):
        return repo.request("GET", f"/raw/main/{path}", headers={"Range": f"bytes={span}", **headers})

    size = len(data)
    for span, part in {
        "0-0": data[:1],
        "2-": data[2:],
        "-3": data[-3:],
        f"{size // 2}-{size * 2}": data[size // 2 :],
    }.items():
        assert (ranged(span).status_code, ranged(span).content) == (206, part)
    assert ranged("1-3").headers["content-range"] == f"bytes 1-3/{size}"
    assert (ranged(f"{size}-").status_code, ranged("-0").headers["content-range"]) == (416, f"bytes */{size}")
    assert (
        ranged("3-1").content
        == ranged("0-1,3-4").content
        == ranged("0-1", **{"If-Range": '"old"'}).content
        == data
    )


def test_raw_is_never_active_content(repo):
    page = "<svg onload=alert(1)><script>alert(1)</script>"
    types = {"a.html": "text/plain", "a.svg": "text/plain", "a.js": "text/plain", "a.PNG": "image/png"}
    result(
        repo.commit([*({"path": name, "content": page} for name in types), {"path": "bin", "base64": "/wA="}])
    )
    for name, expected in {**types, "bin": "application/octet-stream"}.items():
        headers = repo.get(f"/raw/main/{name}").headers
        assert headers["content-type"].split(";")[0] == expected
        assert (
            headers["x-content-type-options"] == "nosniff" and "sandbox" in headers["content-security-policy"]
        )


def test_names_that_are_not_utf8(repo):
    file = blob(b"latin\n")
    root = tree((b"100644", b"caf\xe9", file))
    assert push_objects(repo, [commit(root), root, file]) == ACCEPTED
    [entry] = result(repo.get("/tree"))["entries"]
    assert entry["path"] == result(repo.get("/grep", pattern="lat"))["matches"][0]["path"] == r"caf\xe9"
    assert repo.read(entry["path"]) == b"latin\n"


def test_diff(repo, work):
    diff = result(repo.get("/diff", **{"from": "v1", "to": "main"}))
    assert diff == result(repo.get("/diff"))
    assert diff["patch"].strip() == work("-c", "core.quotePath=false", "diff", "v1", "main")
    assert [
        (f["path"], f["status"], f["old_path"], f["additions"], f["deletions"]) for f in diff["files"]
    ] == [
        ("READ.md", "renamed", "README.md", 0, 0),
        ("a/b c.txt", "modified", None, 2, 1),
        ("large.bin", "added", None, None, None),
        ("link", "added", None, 1, 0),
        ("tool", "added", None, 1, 0),
    ]
    first = result(repo.get("/diff", to="v1", path="a/d", patch=False))
    assert (first["from_hash"], first["patch"], [f["path"] for f in first["files"]]) == (
        None,
        None,
        ["a/d/é.py"],
    )
    assert error(repo.get("/diff", to="--output=x")) == error(repo.get("/diff", path="../x")) == (404, 10200)


def test_grep(repo, work):
    def found(pattern, **query):
        return [
            tuple(each.values()) for each in result(repo.get("/grep", pattern=pattern, **query))["matches"]
        ]

    assert found(r"^\d$") == [("a/b c.txt", 2, "2")]
    assert found("ÉTÉ", ignore_case=True, include="*.py") == [("a/d/é.py", 1, "Été = 1")]
    assert found("e", path="a", include="*.txt", ref="v1") == [("a/b c.txt", 1, "one")]
    assert found("two", path="a/b c.txt", include="*.txt", ref="v1") == [("a/b c.txt", 2, "two")]
    assert error(repo.get("/grep", pattern="e", include="../../../x")) == (400, 10100)
    assert found("o.e", fixed=True) == found("--help") == []
    assert result(repo.get("/grep", pattern="e", limit=1))["truncated"]
    assert "parenthesis" in message(repo.get("/grep", pattern="("))
    result(repo.commit({"long\nname": "x" * 900_000 + "\nx\n"}))
    assert found("^x") == [("long\nname", 1, "x" * 2000), ("long\nname", 2, "x")]


def test_archives(repo, work):
    result(repo.commit({".gitattributes": "tool export-ignore\n"}))
    with tarfile.open(fileobj=io.BytesIO(repo.get("/archive", format="tar.gz", prefix="top").content)) as tar:
        assert tar.extractfile("top/large.bin").read() == LARGE
        assert tar.getmember("top/tool").mode & 0o100 and tar.getmember("top/link").issym()
    with zipfile.ZipFile(
        io.BytesIO(repo.get("/archive", format="zip", ref="v1", path="a/d").content)
    ) as archive:
        assert archive.namelist() == ["a/", "a/d/", "a/d/é.py"]
    assert error(repo.get("/archive", prefix="../up")) == (400, 10100)
    assert error(repo.get("/archive", path="missing")) == (404, 10200)


def test_a_tree_of_a_trillion_files_is_refused_not_served(new_server):
    repo = Namespace(new_server(query_seconds=0.5)).create()
    levels = [blob(b"boom\n")]
    for _ in range(12):
        mode = b"100644" if len(levels) == 1 else b"40000"
        levels.append(tree(*((mode, b"%d" % number, levels[-1]) for number in range(10))))
    assert push_objects(repo, [commit(levels[-1]), *levels]) == ACCEPTED
    assert error(repo.get("/diff")) == error(repo.get("/grep", pattern="quiet")) == (413, 10402)
    assert len(result(repo.get("/tree", recursive=True))["entries"]) == 1000
    assert repo.read("/".join("7" * 12)) == repo.get(f"/blob/{oid(levels[0])}").content


def test_another_repos_token_reads_nothing(repo, work):
    token = repo.namespace.create("other").mint("admin")
    paths = [
        "/log",
        f"/commit/{work.first}",
        f"/tree/{work.first}",
        "/tree",
        "/raw/main/tool",
        "/diff",
        "/archive",
        "/refs",
    ]
    for path in [*paths, f"/blob/{work.first}", "/file", "/grep"]:
        assert repo.get(path, token, ref="main", path="a", pattern="e").status_code == 403
