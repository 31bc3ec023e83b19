import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from artifacts_server.client import Client, MergeConflict
from tests.support.server import Namespace, error, message, notes, result

MOVED, CONFLICT, NOT_MERGEABLE = (409, 10201), (409, 10210), (409, 10211)
LINES = "".join(f"line {number}\n" for number in range(20))


def head(repo, ref="HEAD"):
    return result(repo.get("/log", ref=ref, limit=1))[0]


def state(repo, git):
    return git.refs(repo), result(repo.get())["size"], result(repo.namespace.get("/events", type="pushed"))


@pytest.fixture
def project(repo):
    result(repo.commit({"a": LINES, "b": LINES}))
    return repo


@pytest.fixture(params=["branch", "fork"])
def side(request, project):
    """Commits to a branch of the project or of a fork, and merges that."""
    owner = project.fork("fork") if request.param == "fork" else project

    class Side:
        repo = owner

        def commit(self, files):
            return result(owner.commit(files, branch="work"))["hash"]

        def merge(self, token=None, **fields):
            return project.merge("work", token, source_repo=owner.name, **fields)

    result(owner.request("POST", "/refs", json={"name": "work"}))
    return Side()


def test_each_outcome(project, side, git):
    assert result(side.merge(), 200)["result"] == "up_to_date"
    tip = side.commit({"c": "1"})
    done = result(side.merge(strategy="ff_only"), 201)
    assert (done["result"], done["hash"], head(project)["hash"]) == ("fast_forward", tip, tip)

    ours = result(project.commit({"a": LINES.replace("line 1\n", "ours\n")}))["hash"]
    assert result(side.merge(strategy="ff_only"), 200)["hash"] == ours
    theirs = side.commit({"a": LINES.replace("line 18", "theirs")})
    assert error(side.merge(strategy="ff_only")) == NOT_MERGEABLE
    assert error(side.merge(expected_head=tip)) == MOVED
    done = result(side.merge(expected_head=ours, message="Both", author={"name": "A", "email": "a@b"}), 201)
    made = head(project)
    assert (done["result"], done["hash"], made["parents"]) == ("merged", made["hash"], [ours, theirs])
    assert (made["message"], made["author"]["name"]) == ("Both", "A")
    assert b"ours" in project.read("a") and b"theirs" in project.read("a")

    side.commit({"d": "1"})
    assert result(side.merge(strategy="squash"), 201)["result"] == "squashed"
    assert head(project)["parents"] == [made["hash"]] and project.read("d") == b"1"
    assert result(side.merge(strategy="squash"), 200)["result"] == "up_to_date"
    git.verified_clone(project)


def test_a_dry_run_needs_only_read_and_writes_nothing(project, side, git):
    side.commit({"c": "1"})
    result(project.commit({"d": "1"}))
    reader = project.namespace.mint("*", "read")
    before = state(project, git)
    done = result(side.merge(reader, dry_run=True), 200)
    assert (done["result"], done["hash"], done["dry_run"]) == ("merged", None, True)
    assert error(side.merge(reader)) == (403, 10003)
    assert state(project, git) == before


def test_a_conflict_changes_nothing_and_one_more_call_resolves_it(project, side, git):
    theirs = side.commit(
        [
            {"path": "a", "content": LINES.replace("line 5", "theirs")},
            {"path": "b", "delete": True},
            {"path": "bin", "content": "\0theirs"},
            {"path": "clean", "content": "1"},
        ]
    )
    result(project.commit({"a": LINES.replace("line 5", "ours"), "b": "changed", "bin": "\0ours"}))
    before = state(project, git)
    reply = side.merge()
    assert error_of(side.merge(dry_run=True)) == error_of(reply) == CONFLICT
    told = reply.json()["result"]
    a, b, binary = told["conflicts"]
    assert state(project, git) == before and told["source_hash"] == theirs
    assert "<<<<<<< main\nours\n=======\ntheirs\n>>>>>>> " in a["content"] and "work\nline 6" in a["content"]
    assert (
        project.get(f"/blob/{a['base']}").text == LINES
        and "theirs" in side.repo.get(f"/blob/{a['theirs']}").text
    )
    assert (b["path"], b["theirs"], b["content"]) == ("b", None, "changed") and "modify/delete" in b["reason"]
    assert (binary["base"], binary["content"]) == (None, None)

    resolutions = [
        {"path": "a", "content": "both"},
        {"path": "b", "delete": True},
        {"path": "bin", "hash": binary["theirs"]},
    ]
    assert [
        each["path"] for each in side.merge(resolutions=resolutions[:1]).json()["result"]["conflicts"]
    ] == ["b", "bin"]
    wrong = side.merge(resolutions=[*resolutions, {"path": "absent", "delete": True}])
    assert wrong.json()["errors"][0]["source"]["pointer"] == "/resolutions/3/path"
    result(side.merge(resolutions=resolutions, expected_head=told["target_hash"]), 201)
    assert [project.read(name) for name in ("a", "bin", "clean")] == [b"both", b"\0theirs", b"1"]
    assert git.verified_clone(project)("ls-tree", "--name-only", "main").split() == ["a", "bin", "clean"]


def error_of(reply):
    return reply.status_code, reply.json()["errors"][0]["code"]


def test_rights(project, git):
    fork, mint = project.fork("fork"), project.namespace.mint
    result(fork.commit({"c": "1"}))
    result(project.request("PATCH", "", json={"protected": ["main"]}))
    for token, cause in (
        (project.mint("admin"), "does not cover"),
        (fork.mint("admin"), "does not cover"),
        (mint("*", "append"), "protected"),
        (mint("*", "write", refs=["work"]), "not among the refs"),
    ):
        reply = project.merge("main", token, source_repo="fork")
        assert error(reply) == (403, 10003) and cause in message(reply)
    result(project.request("POST", "/refs", json={"name": "work"}))
    result(project.merge("main", mint("*", "append"), source_repo="fork", target="work"), 201)
    result(project.merge("work", project.mint("write")), 201)
    result(project.request("PATCH", "", json={"read_only": True}))
    assert "read-only" in message(project.merge("work"))


def test_what_cannot_be_merged_is_named(project):
    project.record(branch="runs")
    assert error(project.merge("runs")) == NOT_MERGEABLE
    for fields, status, pointer in (
        ({"source": "absent"}, 404, "/source"),
        ({"source": "--all"}, 404, "/source"),
        ({"source_repo": "absent"}, 404, "/source_repo"),
        ({"source_repo": "other/agent"}, 400, "/source_repo"),
        ({"target": "absent"}, 404, "/target"),
        ({"target": "refs/tags/v1"}, 400, "/target"),
        ({"strategy": "rebase"}, 400, "/strategy"),
        ({"resolutions": [{"path": "../x", "content": ""}]}, 400, "/resolutions/0/path"),
    ):
        reply = project.merge(**{"source": "main"} | fields)
        assert (reply.status_code, reply.json()["errors"][0]["source"]["pointer"]) == (status, pointer)
    empty = project.namespace.create("empty")
    assert result(empty.merge("main", source_repo="agent"), 201)["target_hash"] is None


def test_only_what_is_needed_leaves_a_fork(project, git):
    fork = project.fork("fork")
    result(fork.commit({"private": "on another branch"}, branch="other"))
    early = result(fork.commit({"c": "a draft"}))["hash"]
    result(fork.commit({"c": "final"}))
    ids = [git("hash-object", "--stdin", input=text) for text in ("on another branch", "a draft", "final")]
    result(project.merge("main", source_repo="fork", strategy="squash"), 201)
    assert [project.get(f"/blob/{oid}").status_code for oid in ids] == [404, 404, 200]
    assert project.get(f"/commit/{early}").status_code == 404
    result(fork.commit({"d": "later"}))
    result(project.merge("main", source_repo="fork"), 201)
    fork.request("DELETE")
    assert [project.get(f"/blob/{oid}").status_code for oid in ids] == [404, 200, 200]
    git.verified_clone(project)


def test_runs_on_both_sides_keep_the_targets_files(project):
    project.record(code=LINES)
    fork = project.fork("fork")
    theirs = fork.record(code=LINES.replace("line 18", "theirs"), result="theirs")
    result(fork.commit({"c": "1"}))
    project.record(code=LINES.replace("line 1\n", "ours\n"), result="ours")
    before = [project.read(name) for name in ("run.js", "result.json")]
    reply = project.merge("main", source_repo="fork")
    assert result(reply, 201)["result"] == "merged" and "target's are kept" in notes(reply)[0]
    assert [project.read(name) for name in ("run.js", "result.json", "c")] == [*before, b"1"]
    assert theirs in [each["sha"] for each in result(project.get("/runs"))]
    assert result(project.namespace.get("/stats"))[0]["runs"] == 3
    assert not notes(project.post_run())


def test_a_projects_own_run_py_merges_as_any_file(project):
    result(project.commit({"run.py": LINES}))
    fork = project.fork("fork")
    fork.record()
    result(fork.commit({"run.py": LINES.replace("line 18", "theirs")}))
    result(project.commit({"run.py": LINES.replace("line 1\n", "ours\n")}))
    assert not notes(project.merge("main", source_repo="fork"))
    assert b"ours" in project.read("run.py") and b"theirs" in project.read("run.py")
    for each in (project, fork):
        each.record()
        result(each.commit({"run.py": each.name}))
    assert [
        each["path"] for each in project.merge("main", source_repo="fork").json()["result"]["conflicts"]
    ] == ["run.py"]


def test_runs_can_be_squashed_again_and_again(project):
    fork = project.fork("fork")
    for number in range(3):
        fork.record(result=number)
        result(fork.commit({f"c{number}": "1"}))
        result(project.merge("main", source_repo="fork", strategy="squash"), 201)


def test_a_side_is_taken_with_its_mode(repo, git):
    work = git.init()
    for branch, digit in (("base", "1"), ("work", "2"), ("main", "3")):
        work("checkout", "-b", branch, *(["base"] if branch != "base" else []))
        link = work("hash-object", "-w", "--stdin", input=digit)
        work(
            "update-index",
            "--add",
            "--cacheinfo",
            f"120000,{link},link",
            "--cacheinfo",
            f"160000,{digit * 40},sub",
        )
        work("commit", "-m", branch)
        work("reset", "--hard")
    work("push", repo.remote(), "main", "work")
    taken = [
        {"path": each["path"], "hash": each["theirs"]}
        for each in repo.merge("work").json()["result"]["conflicts"]
    ]
    result(repo.merge("work", resolutions=taken), 201)
    assert head(repo)["treeHash"] == work("rev-parse", "work:")


def test_a_file_in_a_folder_that_was_split_can_stay(repo):
    result(repo.commit({"d/a": LINES, "d/b": LINES.upper()}))
    result(repo.commit({"d/new": "new"}, branch="work"))
    result(repo.commit([{"path": "e/a", "move_from": "d/a"}, {"path": "f/b", "move_from": "d/b"}]))
    assert error_of(repo.merge("work")) == CONFLICT
    result(repo.merge("work", resolutions=[{"path": "e/new", "move_from": "d/new"}]), 201)


def test_attributes_and_gits_own_rules_apply(project, side):
    side.commit({"log": "theirs\n"})
    result(project.commit({".gitattributes": "log merge=union\n", "log": "ours\n"}))
    hostile = {"path": ".gitmodules", "content": '[submodule "x"]\n\tpath = x\n\turl = --upload-pack=x\n'}
    assert "git would refuse" in message(side.merge(resolutions=[hostile]))
    result(side.merge(resolutions=[{"path": ".gitmodules", "content": ""}]), 201)
    assert project.read("log") == b"ours\ntheirs\n"


def test_dates_that_run_backwards_change_no_answer(project, git):
    work = git.clone(project)
    tips = []
    for number in range(12):
        work(
            "commit", "--allow-empty", "-m", "m", GIT_COMMITTER_DATE=f"{2_000_000_000 - number * 9999} +0000"
        )
        tips.append(work("rev-parse", "HEAD"))
    work("push")
    for strategy in ("merge", "squash", "ff_only"):
        assert result(project.merge(tips[0], strategy=strategy), 200)["result"] == "up_to_date"


def test_a_diff_from_the_merge_base(project, side):
    base = head(project)["hash"]
    side.commit({"c": "1"})
    result(project.commit({"d": "2"}))
    query = {"to": "work", "source_repo": side.repo.name}
    diff = result(project.get("/diff", merge_base=True, **query))
    assert (diff["from_hash"], [each["path"] for each in diff["files"]]) == (base, ["c"])
    assert [each["path"] for each in result(project.get("/diff", **query))["files"]] == ["c", "d"]
    assert project.get("/diff", project.mint(), to="main", source_repo="fork").status_code == 403


def test_thirty_two_agents_all_land(project, git):
    def work(number):
        owner = project.fork(f"fork{number}") if number % 2 else project
        result(owner.commit({f"file{number}": str(number)}, branch=f"work{number}"))
        return owner.name, f"work{number}"

    token = project.namespace.mint("*", "append")
    with ThreadPoolExecutor(32) as pool:
        sources = [*pool.map(work, range(32))]
        runs = pool.submit(lambda: [project.record() for _ in range(20)])
        replies = [*pool.map(lambda each: project.merge(each[1], token, source_repo=each[0]), sources)]
    history = git.verified_clone(project)
    assert {result(each, 201)["hash"] for each in replies} | {*runs.result()} <= {
        *history("rev-list", "main").split()
    }
    assert {f"file{number}" for number in range(32)} <= {*history("ls-tree", "--name-only", "main").split()}


def change_at_random(work, chance):
    for _ in range(chance.randint(1, 2)):
        files = sorted(work.path / name for name in work("ls-files").splitlines())
        file, new = (
            chance.choice(files),
            work.path / chance.choice(["d", "e", "d/f", "."]) / f"n{chance.randrange(4)}",
        )
        match chance.choice(["edit"] * 5 + ["rename", "rename", "mode", "binary", "delete", "add", "folder"]):
            case "edit":
                lines = file.read_bytes().split(b"\n")
                lines[chance.randrange(len(lines))] = b"%d" % chance.randrange(10**6)
                file.write_bytes(b"\n".join(lines))
            case "rename":
                new.parent.mkdir(parents=True, exist_ok=True)
                file.rename(new)
            case "mode":
                file.chmod(file.stat().st_mode ^ 0o111)
            case "binary":
                file.write_bytes(b"\0" + chance.randbytes(30))
            case "delete" if len(files) > 2:
                file.unlink()
            case "folder" if (work.path / "d").exists() and not (work.path / "moved").exists():
                (work.path / "d").rename(work.path / "moved")
            case _:
                new.parent.mkdir(parents=True, exist_ok=True)
                new.write_text(str(chance.random()))
        work("add", "-A")
    work("commit", "--allow-empty", "-m", str(chance.random()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_EXAMPLES", 16))))
def test_merges_come_out_as_git_would_have_them(repo, git, seed):
    """The oracle is `git merge` in a work tree. Each side merges the other's old tip: a criss-cross."""
    chance, work = random.Random(seed), git.init()
    work.commit({name: LINES.replace("line", name) for name in ("a", "b", "d/c", "d/g", "d/f/h")})
    work("branch", "other")
    work("push", repo.remote(), "main")
    homes = {"main": repo, "other": repo.fork("fork") if seed % 2 else repo}
    for _ in range(3):
        for branch, home in homes.items():
            work("checkout", branch)
            change_at_random(work, chance)
            work("push", home.remote(), branch)
        tips = {branch: work("rev-parse", branch) for branch in homes}
        for target, source in (("main", "other"), ("other", "main")):
            work("checkout", target)
            is_clean = not work.attempt("merge", "--no-commit", tips[source]).returncode
            asked = {"target": target, "source_repo": homes[source].name}
            reply = homes[target].merge(tips[source], **asked)
            if not is_clean:
                assert error_of(reply) == CONFLICT
                told = reply.json()["result"]["conflicts"]
                stages = {
                    (each["path"], n, each[side])
                    for each in told
                    for n, side in enumerate(("base", "ours", "theirs"), 1)
                }
                unmerged = [line.split() for line in work("ls-files", "--unmerged").splitlines()]
                assert {each for each in stages if each[2]} == {
                    (path, int(n), oid) for _, oid, n, path in unmerged
                }
                resolutions = []
                for each in told:
                    kept = each["theirs"] or each["ours"]
                    work.attempt("rm", "--cached", "-f", "--ignore-unmatch", "--", each["path"])
                    if kept:
                        mode = each["theirs_mode"] or each["ours_mode"]
                        work("update-index", "--add", "--cacheinfo", f"{mode},{kept},{each['path']}")
                    resolutions.append(
                        {"path": each["path"], **({"hash": kept, "mode": mode} if kept else {"delete": True})}
                    )
                reply = homes[target].merge(tips[source], resolutions=resolutions, **asked)
            made, expected = result(reply, 201)["hash"], work("write-tree")
            work("fetch", homes[target].remote(), target)
            assert work("rev-parse", f"{made}^{{tree}}") == expected
            work("reset", "--hard", made)
            work("clean", "-fd")
    for home in homes.values():
        git.verified_clone(home)


def test_the_client_and_the_cli(project, tmp_path):
    server, fork = project.server, project.fork("fork")
    result(fork.commit({"a": "theirs\n"}))
    result(project.commit({"a": "ours\n"}))
    with Client(server.url, server.admin) as client, pytest.raises(MergeConflict) as raised:
        client.merge(project.full_name, "main", source_repo=fork.full_name)
    assert [each.path for each in raised.value.conflicts] == ["a"]
    command = ("repo", "merge", project.full_name, "main", "--from", "fork")
    assert raised.value.target_hash in server.cli(*command, check=False).stderr
    assert (
        "<<<<<<<" in json.loads(server.cli(*command, "--json", check=False).stdout)["conflicts"][0]["content"]
    )
    assert (
        "+theirs"
        in server.cli("commit", "diff", project.full_name, "--source-repo", "fork", "--merge-base").stdout
    )
    assert "merged" in server.cli(*command, "--put", "a", "-", input="both").stdout
    assert project.read("a") == b"both"


def test_an_old_git_refuses_only_merges(new_server, tmp_path):
    (old := tmp_path / "git").write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo git version 2.37.0 || exec {shutil.which("git")} "$@"\n'
    )
    old.chmod(0o755)
    repo = Namespace(new_server(environment={"PATH": f"{tmp_path}:{os.environ['PATH']}"})).create()
    result(repo.commit({"a": "1"}))
    assert error(reply := repo.merge("main")) == (422, 10108) and "2.38" in message(reply)
    result(repo.get("/diff"))


@pytest.mark.parametrize("is_fork", [False, True])
def test_nested_attributes_apply_as_in_git(repo, is_fork):
    lines = "".join(f"{number}\n" for number in range(20))
    names = ("list.txt", "app/list.txt", "app/deep/list.txt", "app/free/list.txt")
    rules = {"app/.gitattributes": "list.txt -merge\n", "app/free/.gitattributes": "*.txt merge=text\n"}
    result(repo.commit(rules | dict.fromkeys(names, lines)))
    source = repo.fork("task") if is_fork else repo
    result(source.commit(dict.fromkeys(names, "theirs\n" + lines), branch="work"))
    result(repo.commit(dict.fromkeys(names, lines + "ours\n")))
    conflicts = repo.merge("work", source_repo=source.name).json()["result"]["conflicts"]
    assert [each["path"] for each in conflicts] == ["app/deep/list.txt", "app/list.txt"]


def test_what_was_squashed_is_up_to_date_for_every_strategy(repo, git):
    result(repo.commit({"a": "1\n"}))
    result(repo.fork("task").commit({"a": "2\n"}))
    result(repo.merge("main", source_repo="task", strategy="squash"), 201)
    for later in ({"b": "other\n"}, {"a": "3\n"}):
        for strategy in ("merge", "squash", "ff_only"):
            assert result(repo.merge("main", source_repo="task", strategy=strategy))["result"] == "up_to_date"
        result(repo.commit(later))
    assert result(repo.merge("main", source_repo="task"))["result"] == "up_to_date"
    assert git.verified_clone(repo)("rev-list", "--count", "main") == "4"


def test_a_fork_follows_its_renamed_parent(namespace, repo):
    fork = repo.fork("task")
    result(repo.request("PATCH", json={"name": "renamed"}))
    fork.fork("agent")
    assert result(fork.get())["source"] == f"artifacts:{namespace.name}/renamed"
