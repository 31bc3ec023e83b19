"""The log of a path and the blame of a file, against real git."""

import json
import random
from itertools import pairwise

import pytest

from tests.support.server import result

PATHS = ["a.txt", "src/b *.txt", "src/:é.txt", "-n"]


def grow(work, chance):
    """Edits files on two branches, with dates that jump about, and merges and renames."""
    files = {path: [f"{path} {line}\n" for line in range(12)] for path in PATHS}
    work.commit({path: "".join(lines) for path, lines in files.items()})
    for turn in range(3):
        for branch, lines in ((f"side{turn}", range(4)), ("main", range(8, 12))):
            work("checkout", *(["main"] if branch == "main" else ["-b", branch]))
            for path in chance.sample(PATHS, 2):
                held = (work.path / path).read_text().splitlines(keepends=True)
                held[chance.choice(lines)] = f"{chance.random()}\n"
                (work.path / path).write_text("".join(held))
                date = f"{chance.randrange(10**9, 2 * 10**9)} +0000"
                work("commit", "-am", "edit", GIT_COMMITTER_DATE=date)
        work("merge", f"side{turn}", "-m", "merge")
    work("mv", "a.txt", "renamed.txt")
    work("commit", "-m", "rename")


@pytest.mark.parametrize("seed", range(2))
def test_both_agree_with_git(repo, git, seed):
    grow(work := git.init(), random.Random(seed))
    work("push", repo.remote(), "main")
    for ref, path in [*(("main^", each) for each in PATHS), ("main", "renamed.txt")]:
        blamed = work("blame", "-l", "-s", "--root", ref, "--", path).splitlines()
        ranges = result(repo.get("/blame", ref=work("rev-parse", ref).strip(), path=path))
        lines = [(line, each["hash"]) for each in ranges for line in range(each["start"], each["end"] + 1)]
        assert lines == [(number, line[:40]) for number, line in enumerate(blamed, 1)]
        assert all(one["hash"] != other["hash"] for one, other in pairwise(ranges))
    for path in (*PATHS, "src", "renamed.txt", "*"):
        wanted = work("--literal-pathspecs", "log", "--format=%H", "--", path).split()
        assert [each["hash"] for each in result(repo.get("/log", path=path))] == wanted
        assert [each["hash"] for each in result(repo.get("/log", path=path, offset=1, limit=2))] == wanted[
            1:3
        ]


def test_a_line_names_its_run_in_the_api_and_on_the_command_line(repo):
    plain = result(repo.commit({"notes": "one\n", "empty": "", "folder/file": ""}))["hash"]
    made = result(repo.commit({"notes": "one\ntwo\nthree"}, message="More\n\nCodemode-Run: agent-ada@e1"))[
        "hash"
    ]
    own = repo.record(id="e2", code="1")
    wanted = [
        {"start": 1, "end": 1, "hash": plain, "run": None},
        {"start": 2, "end": 3, "hash": made, "run": "agent-ada@e1"},
    ]
    assert json.loads(repo.server.cli("file", "blame", repo.full_name, "notes", "--json").stdout) == wanted
    assert [(each["hash"], each["run"]) for each in result(repo.get("/blame", path="run.js"))] == [
        (own, "agent@e2")
    ]
    logged = repo.server.cli("commit", "log", repo.full_name, "--path", "notes", "--json").stdout
    assert [each["hash"] for each in json.loads(logged)] == [made, plain]
    assert result(repo.get("/blame", path="empty")) == []
    for query, status in (
        ({"path": "folder"}, 400),
        ({}, 400),
        ({"path": "no"}, 404),
        ({"path": "notes", "ref": "no"}, 404),
    ):
        assert repo.get("/blame", **query).status_code == status
