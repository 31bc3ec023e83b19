"""After a purge the text is in no file and no reply, and what was purged cannot come back."""

import json
import os
import re
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from artifacts_server.common.finding import TextFinder
from artifacts_server.server.features.forgetting.plans import scrubber_of
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.kernel.storage.pack_store import FolderStore
from tests.server.features.forgetting.test_rewrites import rewrite, run_ids
from tests.server.kernel.git.test_properties import json_values
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, Server, error, message, result, wait_until

SECRET = "hunter2zebracode"


@pytest.fixture(scope="module")
def own_server(tmp_path_factory, new_storage):
    """Nothing else writes the secret to its folder, and each test leaves it clean."""
    server = Server(tmp_path_factory.mktemp("purging"), new_storage(), allow_networks="127.0.0.1").start()
    yield server
    server.finish()


@pytest.fixture
def repo(own_server, namespace):
    return Namespace(own_server, namespace.name).create()


def assert_gone(repo):
    replies = [repo.namespace.get(route, limit=200) for route in ("/events", "/runs", "/repos", "/examples")]
    assert [each.url for each in replies if SECRET in each.text] == []
    assert result(repo.namespace.get("/runs", search=SECRET)) == []
    assert repo.server.is_node or repo.server.files_holding(SECRET[:-1]) == []  # The index has its stem.


def in_a_deleted_ref(repo):
    result(repo.request("POST", "/refs", json={"name": f"fix-{SECRET}"}))
    result(repo.request("DELETE", f"/refs/fix-{SECRET}"))


def in_an_old_description(repo):
    for description in (f"Uses {SECRET}", "Plain"):
        result(repo.request("PATCH", json={"description": description}))


def in_an_old_name(repo):
    result(repo.request("PATCH", json={"name": SECRET}))
    repo.namespace.repo(SECRET).record()
    result(repo.namespace.repo(SECRET).request("PATCH", json={"name": repo.name}))


def in_the_events_of_a_trimmed_run(repo):
    repo.record(id=f"id-{SECRET}", intent=f"Use {SECRET}")
    repo.record()
    result(rewrite(repo, "trim", keep=1))


def in_the_events_of_a_deleted_fork(repo):
    fork = repo.fork("fork", description=SECRET)
    fork.record(intent=SECRET)
    result(fork.request("DELETE"))


@pytest.mark.parametrize(
    "leak",
    [
        in_a_deleted_ref,
        in_an_old_description,
        in_an_old_name,
        in_the_events_of_a_trimmed_run,
        in_the_events_of_a_deleted_fork,
    ],
)
def test_a_text_that_only_the_catalog_holds_is_purged(repo, leak):
    repo.record()
    leak(repo)
    assert SECRET in repo.namespace.get("/events").text
    assert result(rewrite(repo, "purge", text=SECRET))["erased"] != repo.server.is_node
    assert_gone(repo)
    assert error(rewrite(repo, "purge", text=SECRET)) == (404, 10200)


@pytest.mark.one_machine
@pytest.mark.parametrize("how", ["trim", "fork"])
def test_not_held_is_said_only_once_it_is_true(repo, how):
    repo.record(result=SECRET), repo.record()
    assert len(run_ids(repo, search=SECRET)) == 1
    if how == "trim":
        result(rewrite(repo, "trim", keep=1))
    else:
        fork = repo.fork("fork")
        result(rewrite(repo, "purge", text=SECRET))
        result(fork.request("DELETE"))
    assert repo.server.files_holding(SECRET[:-1])
    assert message(rewrite(repo, "purge", text=SECRET, confirm=False)) == "The repo does not hold that text"
    assert_gone(repo)


@pytest.mark.one_machine
@pytest.mark.parametrize("is_killed", [False, True])
def test_erasing_resumes(new_server, is_killed):
    repo = Namespace(server := new_server()).create()
    repo.record(result=SECRET)
    assert run_ids(repo, search=SECRET)
    with FolderStore(server.data / ".state/packs").held():  # As a backup does.
        assert not result(rewrite(repo, "purge", text=SECRET))["erased"]
        assert "a backup or a clone is keeping" in message(rewrite(repo, "purge", text=SECRET))
        if is_killed:
            server.kill()
            (unlisted := server.data / ".state/packs/unlisted.pack").write_text(SECRET)
            os.utime(unlisted, (time.time() - 5,) * 2)  # A forked server is back sooner than a real one.
        assert server.files_holding(SECRET)
    if is_killed:
        server.start()
    wait_until(lambda: not server.files_holding(SECRET[:-1]))


class KilledAtTheCommit(Server):
    python_arguments = (
        "-c",
        "import os; from artifacts_server.server.features.forgetting.erasure import Erasure; "
        "Erasure.erase_now = lambda *_: os.kill(os.getpid(), 9); "
        "from artifacts_server.cli import main; main()",
    )


@pytest.mark.one_machine
def test_a_kill_just_past_the_commit_leaves_nothing(tmp_path):
    repo = Namespace(server := KilledAtTheCommit(tmp_path).start()).create()
    repo.record(result=SECRET, example={"scope": "s", "task": "t", "question": f"Is {SECRET} valid?"})
    assert run_ids(repo, search=SECRET)
    assert (
        "cannot reach"
        in server.cli("repo", "purge", repo.full_name, "--text-stdin", "-y", input=SECRET, check=False).stderr
    )
    server.kill()
    assert server.files_holding(SECRET)
    server.python_arguments = Server.python_arguments
    server.start()
    try:
        wait_until(lambda: not server.files_holding(SECRET[:-1]))
        assert result(repo.get("/runs/HEAD"))["result"]["result"] == "[REDACTED]"
    finally:
        server.finish()


@pytest.mark.parametrize("what", [{"text": SECRET}, {"run": "leaky"}])
def test_a_purged_run_cannot_be_sent_back_in(repo, git, what):
    repo.record(id="before"), repo.record(id="leaky", result=SECRET)
    repo.record(id="after")
    stale = git.clone(repo)
    result(rewrite(repo, "purge", **what))
    fork, refs = repo.fork("fork"), git.refs(repo)
    for place in (repo, fork):
        resent = [
            place.post_run(id="leaky", **fields)
            for fields in (
                {"result": SECRET},
                {"result": "wrong guess"},
                {"result": SECRET, "status": "rolled_back"},
            )
        ]
        assert len({(each.status_code, each.text) for each in resent}) == 1
        assert error(resent[0]) == (409, 10201) and "by a purge" in message(resent[0])
    assert [repo.post_run(id=name).status_code for name in ("before", "after")] == [200, 200]
    for refspec in ("+main", "main:refs/heads/rescue", "main~1:refs/tags/old"):
        assert "a new clone" in stale.fails("push", "origin", refspec)
    assert git.refs(repo) == refs
    clean = git.clone(repo)
    result(repo.request("DELETE", "/refs/main"))
    clean("push", "origin", "main")
    assert len(run_ids(repo)) == (3 if "text" in what else 2)
    assert_gone(repo)


def test_an_id_or_a_question_that_held_the_text_bars_its_run_but_an_inherited_file_does_not(repo):
    asked = {"id": "asked", "example": {"scope": "s", "task": "t", "question": f"Is {SECRET} valid?"}}
    result(repo.commit({"config": SECRET}))
    for fields in (asked, {"id": f"id-{SECRET}"}, {"id": "heir"}):
        repo.record(**fields)
    result(rewrite(repo, "purge", text=SECRET))
    assert [
        repo.post_run(**each).status_code for each in (asked, {"id": f"id-{SECRET}"}, {"id": "heir"})
    ] == [409, 409, 200]
    repo.record(id="heir", status="rolled_back")
    assert_gone(repo)
    if not repo.server.is_node:
        with closing(sqlite3.connect(repo.server.data / ".state/catalog.sqlite")) as catalog:
            sql = "SELECT execution_id FROM runs WHERE namespace = ? AND digest IS NOT NULL"
            assert set(catalog.execute(sql, [repo.namespace.name])) == {("heir",)}


def test_a_purged_number_leaves_json(repo):
    call = {"args": {"card": 4111111111111111, "note": "card 4111111111111111"}}
    repo.record(log=[call, {"args": 1}], result=[4111111111111111.5, -4111111111111111, 7])
    result(rewrite(repo, "purge", text="4111111111111111"))
    run = result(repo.get("/runs/HEAD"))
    assert run["calls"] == [{"args": {"card": "[REDACTED]", "note": "card [REDACTED]"}}, {"args": 1}]
    assert run["result"]["result"] == ["[REDACTED].5", "-[REDACTED]", 7]


@given(json_values, st.sampled_from([None, 2]), st.data())
def test_json_stays_valid_whatever_part_is_purged(value, indent, data):
    source = json.dumps({"result": value}, indent=indent)
    start = data.draw(st.integers(0, len(source) - 6))
    text = source[start : start + data.draw(st.integers(6, 20))]
    assume(text.strip('[]{},: \n"') and len(text.strip()) > 1)
    assume(
        len(re.sub(r"\\u[0-9a-f]{4}|\\.|\s", "", text)) > 1
    )  # An escape may stand for too little to purge.
    scrubbed = Scrubber(TextFinder(text)).file(source.encode())
    json.loads(scrubbed)
    assert scrubbed != source.encode()


@pytest.mark.parametrize(
    "spelled",
    [r"p\u00C4ss/w<rd", r"p\u00c4ss\/w<rd", r"pÄss/w\u003crd", "p%C3%84ss%2Fw%3Crd", r"p\\u00c4ss/w<rd"],
)
def test_other_writers_spellings_are_purged(spelled):
    assert scrubber_of("pÄss/w<rd", b"").data(f"a {spelled} b".encode()) == b"a [REDACTED] b"


def test_a_purge_does_not_unmake_a_run(repo):
    repo.record(id="kept")
    assert "trailers that make a commit a run" in message(rewrite(repo, "purge", text="completed"))
    assert run_ids(repo) == ["kept"]


def test_a_dry_run_says_all_that_would_go(repo):
    result(repo.commit({"README": "A project"}))
    repo.record(example={"scope": "s", "task": "t", "question": "q"}), repo.record(), repo.record()
    preview = result(rewrite(repo, "trim", keep=1, confirm=False))
    counts = [preview[f"{what}_removed"] for what in ("commits", "runs", "other_commits", "examples")]
    assert counts == [3, 2, 1, 1]
    told = repo.server.cli("repo", "trim", repo.full_name, "--keep=1", check=False).stderr
    assert "It removes runs: 2, commits that are not runs: 1, examples: 1." in told


@pytest.mark.parametrize(
    ("verb", "fields"), [("trim", {"keep": 9}), ("trim", {"keep": 1}), ("purge", {"text": SECRET})]
)
def test_a_webhook_that_is_behind_still_gets_every_event(repo, verb, fields):
    is_up = threading.Event()
    with Endpoint(lambda _: (204 if is_up.is_set() else 410, b"")) as receiver:
        hook = result(repo.namespace.request("POST", "/webhooks", json={"url": receiver.url}))
        repo.record(intent="First"), repo.record(intent="Uses " + fields.get("text", "nothing"))
        wait_until(lambda: result(repo.namespace.get("/webhooks"))[0]["disabled"])
        result(rewrite(repo, verb, **fields))
        assert len(receiver.received) == 1
        is_up.set()
        result(repo.namespace.request("POST", f"/webhooks/{hook['id']}/retry"))
        wait_until(lambda: len(receiver.received) == 6)
    kinds = [each.json()["type"].removeprefix("cf.artifacts.repo.") for each in receiver.received[1:]]
    assert kinds == ["pushed", "run.recorded", "pushed", "run.recorded", "rewritten"]
    assert not any(SECRET.encode() in each.body for each in receiver.received)


def test_runs_whose_ids_are_purged_stay_apart(repo):
    for address in ("ann@x.com", "bob@x.com"):
        repo.record(id=address)
    for address in ("ann@x.com", "bob@x.com"):
        rewrite(repo, "purge", text=address)
    listed = run_ids(repo)
    assert len(set(listed)) == 2 and all(each.startswith("[REDACTED]-") for each in listed)
    assert [result(repo.get(f"/runs/{each}"))["trailers"]["codemode-execution"] for each in listed] == listed


@pytest.mark.parametrize("way", ["trim", "force-push"])
def test_a_run_that_had_left_before_the_purge_cannot_bring_the_text_back(repo, way):
    record = {"id": "gone", "code": "// Swordfish99\n1" if way == "trim" else "log('Swordfish99')"}
    if way == "trim":
        repo.record(**record)
        repo.record()
        rewrite(repo, "trim", keep=1)
    else:
        first = repo.record()
        repo.record(**record | {"intent": "Log in"})
        result(repo.request("PATCH", "/refs/main", json={"target": first}))
    rewrite(repo, "purge", text="Swordfish99")
    assert repo.post_run(**record).status_code == 409


@pytest.mark.parametrize(
    "form", ["Z&amp;ürich99", r"Z&\xc3\xbcrich99", "Z%26%c3%bcrich99", r"Z&\303\274rich99"]
)
def test_a_purge_finds_the_forms_that_a_search_finds(repo, form):
    repo.record(result=form)
    assert result(repo.get("/runs", search="ürich99"))
    rewrite(repo, "purge", text="Z&ürich99")
    assert result(repo.get("/runs/HEAD"))["result"]["result"] == "[REDACTED]"
