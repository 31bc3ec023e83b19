"""A purge finds what a search finds, is final, and can cover a namespace."""

import base64
import json
import random
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts_server.common.finding import WINDOW_BYTES, DigestFinder, TextFinder
from tests.support import traces
from tests.support.memory import examples, judge, offer, purge, verdicts
from tests.support.server import Namespace, error, message, notes, result, wait_until

MAIL = "maria@example.com"


def finders(text):
    return TextFinder(text), DigestFinder(TextFinder(text).fingerprints())


@pytest.mark.parametrize(
    ("text", "stored", "left"),
    [
        (MAIL, "to Maria@Example.COM.", "to #."),
        (MAIL, "?to=MARIA%40example.com&x", "?to=#&x"),
        ("hunter2zebra", "a hunter2\x1b[31mzebra\x1b[0m b", "a #\x1b[0m b"),
        ("hunter2zebra", r'"hunter2\u001b[1mZebra"', '"#"'),
        ("José García", "JOSE  GARCIA, Jose\u0301\nGarci\u0301a!", "#, #!"),
        ("Müller GmbH", "\uff2d\uff55\uff4c\uff4c\uff45\uff52\xa0gmbh", "#"),
        ("Li Na", r"Ali Nasser, li na, Li Nana, x\nLi Na_1, Li+Na", r"Ali Nasser, #, Li Nana, x\n#_1, #"),
        ("Li Na", "li_na, Lina", "#, Lina"),
        ("Maria Gonzalez", "/maria_gonzalez/maria-gonzalez?maria.gonzalez@a MariaGonzalez", "/#/#?#@a #"),
        ("李娜", "客户李娜的订单", "客户#的订单"),
        ("김미", "김민수 김미", "김민수 #"),
        (r"C:\Users\maria", r'"c:\\users\\Maria\\x"', r'"#\\x"'),
    ],
)
def test_a_text_is_found_as_a_search_finds_it(text, stored, left):
    for finder in finders(text):
        assert finder.replaced(stored.encode(), b"#").decode() == left


@given(st.text(min_size=6, max_size=30), st.text(max_size=20), st.integers(-40, 40))
def test_a_text_is_found_anywhere_and_its_digests_find_the_same(text, around, offset):
    try:
        plain, by_digest = finders(text)
    except ValueError:
        return
    data = b"." * (WINDOW_BYTES + offset) + f"{around} {text} {around}".encode()
    assert plain.spans(data) == by_digest.spans(data) != []


def test_a_short_text_is_not_looked_for_in_binary_data():
    noise = random.Random(0).randbytes(100_000)
    assert not TextFinder("ab").is_in(noise + b" ab ") and TextFinder(MAIL).is_in(
        noise + MAIL.upper().encode()
    )


def test_every_spelling_goes_and_so_do_several_runs(server, repo):
    tagged = {
        "__codemode_binary_v1__": "Uint8Array",
        "data": base64.b64encode(f"to {MAIL}".encode()).decode(),
    }
    for name, said in zip(
        "abcd", (MAIL, "Maria@Example.com", "maria@\x1b[1mexample.com", tagged), strict=True
    ):
        repo.record(id=name, result=said)
    assert len(result(repo.get("/runs", search=MAIL))) == 4
    assert result(purge(repo, text=MAIL))["runs_changed"] == 4
    assert result(repo.get("/runs", search="maria")) == []
    assert error(purge(repo, run=["a", "nothing"]))[0] == 404
    server.cli("repo", "purge", repo.full_name, "--run", "a", "--run", "c", "--yes")
    assert [*verdicts(repo)] == ["d", "b"]


def test_no_write_brings_a_purged_text_back(namespace, repo, git):
    result(repo.commit({"a": "1"}))
    result(repo.commit({"contacts": f"{MAIL}\n"}))
    oid = repo.put_lfs("big.bin", f"big {MAIL}".encode())
    fork, clone = repo.fork("task"), git.clone(repo)
    result(fork.commit({"contacts": f"{MAIL}\nmore\n"}))
    assert result(purge(repo, text=MAIL))["forks"] == [fork.full_name]

    theirs = [{"path": "contacts", "content": MAIL.upper()}, {"path": "big.bin", "delete": True}]
    refusals = [
        *(
            repo.merge("main", source_repo="task", strategy=each, resolutions=theirs)
            for each in ("merge", "squash")
        ),
        repo.commit({"again": MAIL}),
        repo.commit({"large": random.Random(0).randbytes(200_000).hex() + MAIL}),
        repo.request("POST", "/lfs", content=f"big {MAIL}"),
        repo.fork("later").commit({"again": MAIL}),
    ]
    assert all(error(each)[0] == 409 and "purge" in message(each) for each in refusals)
    assert "a purge has removed" in clone.fails("push", "origin", "HEAD:refs/heads/old")
    assert repo.get(f"/lfs/{oid}").status_code == 404

    for status in (201, 200):
        late = repo.post_run(id="late", result={"to": MAIL}, example=offer(question=f"Who is {MAIL}?"))
        assert late.status_code == status and "purged" in notes(late)[0]
    result(judge(repo, "late", "right", note=f"Asked {MAIL}"))
    assert MAIL not in repo.get("/runs/late").text and examples(namespace) == []

    assert "yes" in repo.server.cli("namespace", "allow-text", repo.full_name, input=MAIL).stdout
    result(repo.commit({"again": MAIL}), 201)


def test_a_pull_brings_no_purged_text_back(namespace, remote, git):
    source = git.init()
    source.commit({"contacts": MAIL})
    repo = namespace.create()
    result(repo.request("PUT", "/upstream", json={"url": (url := remote.address(source))}))
    result(repo.request("POST", "/sync", json={}))
    assert result(purge(repo, text=MAIL))["upstream"].startswith(url.removesuffix(".git"))
    result(repo.request("POST", "/refs", json={"name": "kept", "target": "main"}))
    result(repo.request("PATCH", json={"default_branch": "kept"}))
    result(repo.request("DELETE", "/refs/main"))
    [main] = result(repo.request("POST", "/sync", json={}))["refs"]
    assert main["status"] == "refused" and "purge" in main["reason"]


def test_a_pull_brings_no_purged_run_back(namespace, remote, git):
    (source := namespace.repo("source")).record(id="a")
    source.record(id="b", result="private")
    repo = namespace.create()
    result(repo.request("PUT", "/upstream", json={"url": remote.address(git.clone(source))}))
    result(repo.request("POST", "/sync", json={}))
    result(purge(repo, run="b"))
    [main] = result(repo.request("POST", "/sync", json={}))["refs"]
    assert main["status"] == "refused" and "Remove it from the upstream" in main["reason"]
    assert [each["execution_id"] for each in result(repo.get("/runs"))] == ["a"]


def test_a_squash_brings_no_purged_run_back(repo):
    repo.record(id="a")
    repo.record(id="b", result="private")
    repo.fork("task")
    result(purge(repo, run="b"))
    assert "purge" in message(repo.merge("main", source_repo="task", strategy="squash"))


def test_a_purge_names_each_copy(server, namespace, repo):
    repo.record(id="e", result=MAIL, question=f"Who is {MAIL}?")
    afar = Namespace(server, namespace.name + "-afar").create("shallow")
    source = {"namespace": namespace.name, "name": "agent"}
    result(afar.request("POST", "/shallow-fork", json={"source": source}))
    namespace.repo("pushed").record(id="first")
    server.cli(
        "run",
        "push",
        f"{namespace.name}/pushed",
        "-",
        input=server.cli("run", "export", repo.full_name).stdout,
    )
    namespace.repo("unrelated").record(id="e2")
    for what in ({"text": MAIL}, {"run": "e"}):
        assert result(purge(repo, confirm=False, **what))["forks"] == [
            f"{namespace.name}/pushed",
            afar.full_name,
        ]


@pytest.mark.one_machine
def test_a_purge_reports_though_the_index_process_dies(new_server):
    server = new_server()
    repo = Namespace(server).create()
    repo.record(result=MAIL)
    assert result(repo.get("/runs", search=MAIL))
    [index] = (
        each for each in psutil.Process(server.process.pid).children() if "index" in " ".join(each.cmdline())
    )
    index.suspend()
    with ThreadPoolExecutor() as threads:
        purging = threads.submit(purge, repo, text=MAIL)
        wait_until(lambda: MAIL not in repo.get("/runs/HEAD").text)
        index.kill()
        assert result(purging.result())["applied"]
    wait_until(lambda: not server.files_holding(MAIL))


def test_forgetting_a_text_across_a_namespace(new_server):
    server = new_server(trace_settle_seconds=30)
    namespace = Namespace(server)
    ada, bob, guarded, other = (
        namespace.repo(name) for name in ("agent-ada", "agent-bob", "agent-x", "other")
    )
    for each in (ada, bob, guarded, other, namespace.repo("agent-gone")):
        each.record(id="e", intent=f"Mail {MAIL}", example=offer(question=f"Who is {MAIL}?"))
    result(namespace.repo("agent-gone").request("DELETE"))
    ada.fork("agent-fork")
    namespace.repo("agent-clean").record()
    result(guarded.request("PATCH", json={"protected": ["main"]}))
    traces.send(namespace, traces.shopping(question=MAIL).spans).raise_for_status()
    token = namespace.mint("agent-*", "admin")

    assert error(purge(namespace, namespace.mint("*", "write"), text=MAIL))[0] == 403
    for bad in ({}, {"text": MAIL, "session": "s"}, {"label": "x"}):
        assert error(purge(namespace, **bad))[0] == 400
    assert error(purge(namespace, text="Completed"))[0] == error(purge(ada, text="run.js"))[0] == 409
    preview = result(purge(namespace, token, confirm=False, text=MAIL))
    assert not preview["applied"] and len(result(namespace.get("/runs", search=MAIL))) == 5
    done = result(purge(namespace, token, text=MAIL))
    for report in (preview, done):
        assert [(each["repo"], each["runs_changed"]) for each in report["repos"]] == [
            ("agent-ada", 1),
            ("agent-bob", 1),
            ("agent-fork", 1),
        ]
        [unreached] = report["unreached"]
        assert unreached["name"] == "demo/agent-x" and "protected" in unreached["reason"]
        assert report["waiting_traces"] == 1
    assert {run["repo"] for run in result(namespace.get("/runs", search=MAIL))} == {"agent-x", "other"}
    assert "purged" in notes(namespace.repo("agent-new").post_run(result=MAIL))[0]

    command = ("namespace", "purge", "demo", "--text-stdin")
    assert "--yes" in server.cli(*command, input=MAIL, check=False).stderr
    assert "Not reached: demo/agent-x" in server.cli(*command, "--yes", input=MAIL, check=False).stdout
    result(guarded.request("PATCH", json={"protected": []}))
    assert [
        each["repo"] for each in json.loads(server.cli(*command, "-y", "--json", input=MAIL).stdout)["repos"]
    ] == ["agent-x"]
    assert server.is_node or server.files_holding(MAIL) == []


@pytest.mark.parametrize("what", [{"session": "ticket"}, {"label": "customer=17"}])
def test_forgetting_a_session_or_a_label(namespace, what):
    context = {"session": "ticket", "labels": {"customer": 17}}
    ada, bob = namespace.repo("ada"), namespace.repo("bob")
    for each in (ada, bob):
        each.record(id="kept", session="ticket-2", labels={"customer": 170})
        each.record(id="gone", example=offer(each.name), **context)
    ada.record(id="gone", status="rolled_back")
    lost = bob.record(id="displaced", **context)
    bob.server.cli("ref", "move", bob.full_name, "main", "main~1")
    report = result(purge(namespace, **what))
    assert [(each["repo"], each["runs_removed"], each["examples_removed"]) for each in report["repos"]] == [
        ("ada", 2, 1),
        ("bob", 1, 1),
    ]
    assert [*verdicts(ada), *verdicts(bob)] == ["kept", "kept"] and bob.get(
        f"/commit/{lost}"
    ).status_code == 404
    assert error(bob.post_run(id="displaced", **context))[0] == error(ada.post_run(id="gone"))[0] == 409
    assert result(purge(namespace, **what))["repos"] == []


def test_a_ban_holds_for_every_way_in_and_stops_no_run(new_server):
    server = new_server(trace_settle_seconds=30)
    namespace, outside = Namespace(server), Namespace(server, "outside").repo()
    repo = namespace.repo()
    repo.record(verdict="right", judged_by=MAIL, result=4711)
    for text in (MAIL, "4711"):
        assert result(purge(namespace, text=text))["repos"]
    repo.record(
        id="e", usage={"input_tokens": 4711, "output_tokens": 5}, createdAt=1e12, updatedAt=1e12 + 4711
    )
    assert result(repo.get("/runs/e"))["usage"] == {"output_tokens": 5}
    assert error(repo.request("PATCH", json={"description": MAIL}))[0] == 409
    traces.send(namespace, traces.shopping(question=MAIL).spans).raise_for_status()
    assert server.is_node or server.files_holding(MAIL) == []
    outside.record(result=MAIL)
    assert "purge" in message(outside.request("POST", "/fork", json={"namespace": "demo", "name": "copy"}))


@pytest.mark.parametrize("name", ["ticket-812", "long" * 64])
def test_a_session_that_a_merge_renamed_is_exported_once_and_purged_too(server, repo, name):
    repo.record(session=f"{name[:200]}@20261231", question="Is it another's?")
    for number, fork in enumerate([repo.fork("one"), repo.fork("other")]):
        fork.record(id="same", session=name, question=f"Refund {number}", answer="Done", verdict="right")
        merged = repo.merge("main", source_repo=fork.name, strategy="squash")
    assert "Sessions whose name was taken, and now has a suffix: 1" in notes(merged)
    tasks = server.cli("run", "export", repo.namespace.name, "--format", "tasks").stdout.splitlines()
    assert sorted(json.loads(each)["question"] for each in tasks) == ["Refund 0", "Refund 1"]
    server.cli("namespace", "purge", repo.namespace.name, "--session", name, "--yes")
    assert [each["question"] for each in result(repo.namespace.get("/sessions"))] == ["Is it another's?"]
