"""Commits are read as git reads them, and git is the oracle."""

import io
import random
import tarfile
import zipfile

import pytest

from artifacts_server.server.kernel.git.objects import read_commit
from tests.support.protocol import ACCEPTED, blob, oid, push_objects, tree
from tests.support.server import error, message, result

ROOT = tree((b"100644", b"run.js", FILE := blob(b"1\n")))
PLAIN = b"A <a@b> 1700000000 +0000"


def commit(author=PLAIN, committer=PLAIN, extra=b"", text=b"change\n"):
    return "commit", b"tree %s\nauthor %s\ncommitter %s\n%s\n%s" % (
        oid(ROOT).encode(),
        author,
        committer,
        extra,
        text,
    )


def test_random_names_dates_and_encodings(git):
    chance, copy = random.Random(0), git.init()
    parts = [
        [b"Ada", b" Ada  B ", b"", b"J\xf6rg", "Zoë".encode(), b"A>B", b"Ada\t", b"7"],
        [b" <a@b>", b"<a@b>", b" <>", b"", b" <a@b", b" <a<b>", b" <a> <b>", b" < a 1 >"],
        [
            b" 1700000000",
            b"1700000000",
            b" -315619200",
            b"  0012",
            b"",
            b" 12x",
            b" " + b"9" * 18,
            b" " + b"9" * 30,
        ],
        [b" +0000", b" -0530", b"+01", b"", b" 0000", b" +", b" +0100 more"],
    ]
    headers = [b"", b"author Second <s@b> 5 +0000\n", b"gpgsig x\n author Inside <i@b> 5 +0000\n"]
    headers += [
        b"encoding %s\n" % name for name in b"ISO-8859-1 latin1 UTF-8 KOI8-R EUC-JP no-such hex".split()
    ]
    texts = [b"plain\n", b"caf\xe9\n", "灯\n".encode("euc-jp"), b"\n\nlate\n\nbody", b"cut\0short\n", b""]
    commits = [
        commit(
            *(b"".join(map(chance.choice, parts)) for _ in range(2)),
            chance.choice(headers),
            chance.choice(texts),
        )
        for _ in range(400)
    ]
    for number, (_, body) in enumerate(commits):
        (copy.path / str(number)).write_bytes(body)
    paths = "".join(f"{number}\n" for number in range(len(commits)))
    shas = copy("hash-object", "-t", "commit", "--literally", "-w", "--stdin-paths", input=paths)
    shown = copy.raw(
        *(
            "log",
            "--no-walk=unsorted",
            "--stdin",
            "-z",
            "--format=%an%x01%ae%x01%at%x01%cn%x01%ce%x01%ct%x01%B",
        ),
        input=shas,
    )
    for (_, body), record in zip(dict.fromkeys(commits), shown.split(b"\0")[:-1], strict=True):
        fields = record.split(b"\x01")
        for at in (2, 5):  # Git shows a date that it cannot hold as the start of 1970.
            fields[at] = int(fields[at] or 0) if int(fields[at] or 0) < 1 << 63 else 0
        read = read_commit(body)
        assert [*read.author, *read.committer, read.message] == fields, body


@pytest.mark.parametrize(
    "date", [b"-315619200", b"0", b"99999999999999999", b"9" * 5000, b"soon"], ids=range(5)
)
def test_a_commit_of_any_date_can_be_listed_and_archived(repo, date):
    who = b"A <a@b> %s +0000" % date
    odd = commit(who, who, text=b"x\n\nCodemode-Execution: odd\nCodemode-Status: error\n")
    assert push_objects(repo, [odd, ROOT, FILE]) == ACCEPTED
    assert result(repo.get("/log"))[0]["authoredAt"] == (int(date) if len(date) == 17 else 0)
    year = "9999" if len(date) == 17 else "1970"
    assert result(repo.get("/tree", modified=True))["entries"][0]["modified"][:4] == year
    assert result(repo.get("/runs/odd"))["at"][:4] == year
    with zipfile.ZipFile(io.BytesIO(repo.get("/archive", format="zip").content)) as archive:
        assert archive.read("run.js") == b"1\n"
    with tarfile.open(fileobj=io.BytesIO(repo.get("/archive").content)) as archive:
        assert archive.getnames() == ["run.js"]


def test_a_run_in_another_encoding_is_shown_found_and_purged(repo):
    text = "Grüße aus Köln\n\nCodemode-Execution: alt\nCodemode-Status: error\n".encode("latin-1")
    odd = commit(b"J\xf6rg <a@b> 1 +0000", extra=b"encoding ISO-8859-1\n", text=text)
    assert push_objects(repo, [odd, ROOT, FILE]) == ACCEPTED
    [logged], [pushed] = result(repo.get("/log")), result(repo.namespace.get("/events", type="pushed"))
    assert (logged["author"]["name"], logged["message"][:14]) == ("Jörg", "Grüße aus Köln")
    assert pushed["payload"]["commits"][0]["message"] == logged["message"]
    assert [run["intent"] for run in result(repo.get("/runs", search="köln"))] == ["Grüße aus Köln"]
    result(repo.request("POST", "/purge", json={"text": "aus Köln", "confirm": True}))
    assert result(repo.get("/log"))[0]["message"].startswith("Grüße [REDACTED]\n")


@pytest.mark.parametrize(
    "text",
    [
        b"Subject\r\n\r\nCodemode-Execution: e\r\nCodemode-Status: error\r\nNote: a\r\n",
        b"\n\nA wrapped  \nsubject\n \t\nCodemode-Execution : e\nCodemode-Status:error\nNote: a\n  b\n\n  \n",
    ],
)
def test_subjects_and_trailers(repo, git, text):
    assert push_objects(repo, [commit(text=text), ROOT, FILE]) == ACCEPTED
    subject, *trailers = git.clone(repo)("log", "--format=%s%n%(trailers:only,unfold)").splitlines()
    run = result(repo.get("/runs/e"))
    assert run["intent"] == subject
    assert run["trailers"] == {key.lower(): value for key, value in (line.split(": ") for line in trailers)}


def test_a_run_goes_by_any_name_that_git_has_for_its_commit(repo, git):
    for _ in range(3):
        repo.record()
    work = git.clone(repo)
    work("tag", "-a", "v1", "-m", "v1")
    work("checkout", "-b", "side", "HEAD~1")
    work.commit(None, "Side\n\nCodemode-Execution: side\nCodemode-Status: error")
    work("checkout", "main")
    work("merge", "side", "-m", "Merge\n\nCodemode-Execution: merge\nCodemode-Status: error")
    work.commit(None, "No run")
    work("push", "--tags", "origin", "main")
    short = work("rev-parse", "--short=8", "HEAD")
    names = [
        "HEAD~1",
        "HEAD^",
        "@~",
        "main^^",
        "HEAD^^2",
        "HEAD~1^2~1",
        "v1~2",
        "v1^{}",
        "tags/v1^0",
        "heads/main~3",
    ]
    for name in (*names, f"{short}~2", f"{short.upper()}^{{commit}}~"):
        assert result(repo.get(f"/runs/{name}"))["sha"] == work("rev-parse", f"{name}^{{commit}}"), name
    assert work("rev-parse", "HEAD~1") in repo.server.cli("run", "show", repo.full_name, "HEAD~1").stdout
    assert "which is no run" in message(repo.get("/runs/HEAD"))
    assert {error(repo.get(f"/runs/{name}")) for name in ("HEAD~99", "HEAD^3", "HEAD~x")} == {(404, 10200)}
    assert "at most 10,000" in message(repo.get("/runs/HEAD~10001"))
