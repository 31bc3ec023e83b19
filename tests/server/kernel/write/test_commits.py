import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts_server.wire import name_rules
from tests.support.protocol import ZERO, blob, oid
from tests.support.server import Namespace, error, message, result


def files_in(copy, ref="HEAD"):
    lines = copy("ls-tree", "-r", "-z", ref).split("\0")
    return {line.split("\t")[1]: line.split("\t")[0].split()[2] for line in lines if line}


def test_a_commit_is_an_ordinary_one(repo, git):
    data = random.Random(0).randbytes(300_000)
    first = result(repo.commit({"a/b.txt": "é\n", "a/c.txt": "c", "old": "o"}, expected_head=ZERO), 201)
    changes = [
        {"path": "bin/data", "base64": base64.encodebytes(data).decode(), "mode": "100755"},
        {"path": "a/c.txt", "content": "new"},
        {"path": "moved", "move_from": "a"},
        {"path": "copy", "copy_from": "moved"},
        {"path": "copy/c.txt", "delete": True},
        {"path": "by-id", "hash": oid(blob(b"o"))},
        {"path": "link", "content": "by-id", "mode": "120000"},
        {"path": "old", "delete": True},
    ]
    author = {"name": "Ada", "email": "ada@example.com"}
    second = result(repo.commit(changes, expected_head=first["hash"], author=author), 201)
    assert (second["parents"], second["author"]) == ([first["hash"]], author)
    assert second == result(repo.get(f"/commit/{second['hash']}"))
    git.verified_clone(repo)
    copy = git.clone(repo)
    assert sorted(files_in(copy)) == ["bin/data", "by-id", "copy/b.txt", "link", "moved/b.txt", "moved/c.txt"]
    assert [(copy.path / name).read_bytes() for name in ("bin/data", "moved/c.txt", "link")] == [
        data,
        b"new",
        b"o",
    ]
    result(repo.commit({"bin/data": "still runs"}))
    assert result(repo.get("/tree", path="bin"))["entries"][0]["type"] == "exec"


def test_moves_keep_modes_and_limits(repo):
    script = {"path": "run.sh", "content": "x", "mode": "100755"}
    result(repo.commit([script, {"path": "/".join(["n" * 200] * 15), "content": ""}]))
    result(repo.commit([{"path": "go.sh", "hash": oid(blob(b"x"))}, {"path": "run.sh", "delete": True}]))
    assert result(repo.get("/tree", path="."))["entries"][0]["type"] == "exec"
    for longer in ("/".join(["m" * 200] * 15), "m/" * 55 + "m"):
        assert "for a file inside it" in message(repo.commit([{"path": longer, "move_from": "n" * 200}]))
    assert (
        message(repo.commit([script], message=" "))
        == "Invalid message: it must be text that is not blank, without NUL"
    )


def test_preconditions_and_failures_change_nothing(repo):
    head = result(repo.commit({"a": "1", "dir/b": "2"}))["hash"]
    harmless = {"path": "new", "content": ""}
    for change, status in [
        ({"path": "a", "content": "", "expected": ZERO}, 409),
        ({"path": "a", "delete": True, "expected": oid(blob(b"0"))}, 409),
        ({"path": "missing", "content": "", "expected": oid(blob(b"1"))}, 409),
        ({"path": "a/under", "content": ""}, 409),
        ({"path": "dir", "content": ""}, 409),
        ({"path": "missing", "delete": True}, 404),
        ({"path": "x", "move_from": "missing"}, 404),
        ({"path": "x", "hash": head}, 404),
        ({"path": "x"}, 400),
        ({"path": "x", "content": "", "delete": True}, 400),
        ({"path": "x", "base64": "!"}, 400),
        ({"path": "x", "content": "", "mode": "120000"}, 400),
        ({"path": "/", "delete": True}, 400),
    ]:
        response = repo.commit([harmless, change])
        assert response.status_code == status, change
        assert response.json()["errors"][0]["source"]["pointer"].startswith("/changes/1")
    assert error(repo.commit([harmless], expected_head="1" * 40)) == (409, 10201)
    assert result(repo.get("/log"))[0]["hash"] == head
    result(
        repo.commit(
            [{"path": "a", "content": "2", "expected": oid(blob(b"1"))}, {**harmless, "expected": ZERO}]
        ),
        201,
    )


@pytest.mark.parametrize(
    "change",
    [
        *(
            {"path": path, "content": "x"}
            for path in ("", "/a", "a/", "a//b", "../a", "a/./b", "x" * 256, "a/" * 70 + "b")
        ),
        *(
            {"path": path, "content": "x"}
            for path in (".git/config", "a/.GIT", "git~1/x", ".git. ", "a\\.git\\x", ".g\u200cit")
        ),
        {"path": ".gitmodules", "content": "elsewhere", "mode": "120000"},
        {"path": ".gitmodules/x", "content": "x"},
        {"path": ".gitmodules", "content": '[submodule "../../x"]\npath = x\nurl = -oops\n'},
    ],
    ids=lambda change: ascii(change["path"][:20]),
)
def test_what_git_would_refuse_is_refused(repo, change):
    assert error(repo.commit([change])) == (400, 10100)
    assert result(repo.get("/log")) == []


def test_the_rule_on_paths_is_gits_own(git):
    copy, pieces = (
        git.init(),
        [".git", ".GiT", "git~1", "git~2", ".", " ", "/", "\\", ":", "a", "\u200c", "\ufeff", "\n"],
    )
    chance = random.Random(0)
    candidates = {"".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(3000)}
    copy("config", "core.protectHFS", "true")
    empty = copy("hash-object", "-w", "--stdin")
    listing = "".join(f"100644 {empty}\t{number}/{path}\0" for number, path in enumerate(candidates))
    copy("update-index", "-z", "--add", "--index-info", input=listing)
    accepted = {line.partition("/")[2] for line in copy("ls-files", "-z").split("\0") if line}
    ours = {path for path in candidates if not name_rules.path_problem(path.encode())}
    assert len(ours) > 500 and ours <= accepted
    # Ours is stricter only where Windows' and macOS's spellings are mixed.
    assert [path for path in accepted - ours if path.isascii() and "\\" not in path] == []


def test_branches_scopes_and_first_writes(namespace):
    repo = namespace.repo("new")
    token = repo.mint("append", create=True)
    main = result(
        repo.commit({"a": "1", ".gitmodules": '[submodule "x"]\npath = x\nurl = ../x\n'}, token), 201
    )["hash"]
    side = result(repo.commit({"b": "2"}, token, branch="feat/x"), 201)
    assert side["parents"] == [main] and repo.read("a", "feat/x") == b"1"
    assert result(repo.commit({"c": "3"}, branch="other", base="feat/x"))["parents"] == [side["hash"]]
    assert error(repo.commit({"a": "1"}, branch="feat")) == (409, 10201)
    assert (
        error(repo.commit({"a": "1"}, branch="refs/tags/v1"))
        == error(repo.commit({"a": "1"}, branch="a..b"))
        == (400, 10100)
    )
    assert error(repo.commit({"a": "1"}, repo.mint("read"))) == (403, 10003)
    run = result(
        repo.commit({"run.js": "1"}, message="By hand\n\nCodemode-Execution: e\nCodemode-Status: error")
    )
    assert result(repo.get("/runs/e"))["sha"] == run["hash"]


def test_racing_writers(repo, git):
    head = result(repo.commit({"start": ""}))["hash"]
    with ThreadPoolExecutor(8) as pool:
        guarded = pool.map(lambda n: repo.commit({"won": str(n)}, expected_head=head).status_code, range(8))
        assert sorted(guarded) == [201] + [409] * 7
        mixed = pool.map(lambda n: repo.post_run() if n % 2 else repo.commit({f"f{n}": ""}), range(80))
        assert {each.status_code for each in mixed} == {201}
    copy = git.verified_clone(repo)
    assert copy("rev-list", "--count", "main") == "82" and {f"f{n}" for n in range(0, 80, 2)} < set(
        files_in(copy)
    )


def test_limits(new_server):
    repo = Namespace(new_server(max_file_bytes=1000, max_commit_bytes=5000)).create()
    assert "ARTIFACTS_MAX_FILE_BYTES" in message(repo.commit({"a": "x" * 1001}))
    assert "ARTIFACTS_MAX_COMMIT_BYTES" in message(repo.commit({str(n): "x" * 999 for n in range(6)}))


def test_any_series_of_edits_matches_a_plain_model(namespace, git):
    repo, model = namespace.create(), {}
    path = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)

    def under(files, top):
        return {name[len(top) :]: text for name, text in files.items() if f"{name}/".startswith(f"{top}/")}

    def edited(files, action, to, source):
        """None when it must be refused."""
        taken = under(files, source) if action != "content" else {"": source}
        if action in ("delete", "move_from"):
            files = {name: text for name, text in files.items() if not under({name: text}, source)}
        if not taken or action == "delete":
            return files if taken else None
        there = under(files, to)
        if any(to.startswith(f"{name}/") for name in files) or (there and (set(there) | set(taken)) != {""}):
            return None
        return files | {to + rest: text for rest, text in taken.items()}

    @settings(max_examples=150)
    @given(
        st.lists(
            st.tuples(st.sampled_from(["content"] * 3 + ["delete", "move_from", "copy_from"]), path, path),
            min_size=1,
            max_size=4,
        )
    )
    def check(edits):
        nonlocal model
        after = model
        for edit in edits:
            after = after if after is None else edited(after, *edit)
        changes = [{"path": s, "delete": True} if a == "delete" else {"path": to, a: s} for a, to, s in edits]
        assert repo.commit(changes).status_code in ((404, 409) if after is None else (201,))
        model = model if after is None else after
        if after is not None:
            listed = result(repo.get("/tree", recursive=True))["entries"]
            assert {e["path"]: e["hash"] for e in listed if e["type"] == "blob"} == {
                name: oid(blob(text.encode())) for name, text in model.items()
            }

    check()
    assert int(git.verified_clone(repo)("rev-list", "--count", "main")) > 15


def test_refs(repo, git):
    first, second = repo.record(), repo.record()

    def change(method, name, token=None, **fields):
        if method == "POST":
            return repo.request(method, "/refs", token, json={"name": name, **fields})
        return repo.request(
            method, f"/refs/{name}", token, **{"params" if method == "DELETE" else "json": fields}
        )

    append = repo.mint("append")
    assert result(change("POST", "feat/x", append, target="main~1"), 201) == {
        "name": "refs/heads/feat/x",
        "shortName": "feat/x",
        "kind": "branch",
        "hash": first,
        "peeledHash": None,
    }
    result(change("POST", "refs/tags/v1"), 201)
    assert error(change("POST", "feat/x")) == error(change("POST", "feat")) == (409, 10201)
    assert (
        error(change("POST", "a b"))
        == error(change("POST", "HEAD"))
        == error(change("POST", ""))
        == (400, 10100)
    )
    assert error(change("POST", "x", target="1" * 40)) == error(change("DELETE", "x")) == (404, 10200)
    assert error(change("PATCH", "feat/x", target=second, expected=second)) == (409, 10201)
    result(change("PATCH", "feat/x", append, target=second, expected=first))
    assert (
        error(change("PATCH", "feat/x", append, target=first))
        == error(change("DELETE", "feat/x", append))
        == (403, 10003)
    )
    page = repo.get("/refs", limit=2).json()
    rest = result(repo.get("/refs", cursor=page["result_info"]["cursor"]))
    assert {each["name"]: each["hash"] for each in page["result"] + rest} == git.refs(repo)
    assert [each["shortName"] for each in result(repo.get("/refs", prefix="refs/t"))] == ["v1"]
    assert result(change("DELETE", "refs/heads/feat/x"))["hash"] == second
    assert git.refs(repo) == {"refs/heads/main": second, "refs/tags/v1": second}
