"""Clients set dates, so nothing about what a ref reaches may depend on them."""

import random
import time

import pytest

from tests.support.protocol import ZERO, blob, commit, oid, pack, push, tree
from tests.support.server import ROOT, Namespace, error, message, notes, result

MAIN = "refs/heads/main"
DAMAGED = ROOT / "tests/fixtures/damaged-by-0.1.0.tar.xz"
"""Release 0.1.0 recorded 20 runs, tagged them, recorded 10 older ones, forked, and deleted the tag."""


def listed(place, **query):
    return result(place.get("/runs", limit=200, **query))


def ids(place, **query):
    return [run["execution_id"] for run in listed(place, **query)]


def example(number):
    return {"scope": "s", "task": str(number), "question": "How many?"}


def dated(seconds, *parents, text=b"change\n"):
    root = tree((b"100644", b"run.js", code := blob(b"1\n")))
    return [commit(root, *parents, who=b"A <a@b> %d +0000" % seconds, text=text), root, code]


def test_back_filled_runs_lose_nothing(repo):
    now = time.time() * 1000
    for number in range(20):
        repo.record(example=example(number), updatedAt=now + number * 1000 - 60_000)
    result(repo.request("POST", "/refs", json={"name": "refs/tags/v1"}))
    for number in range(10):
        repo.record(updatedAt=now - 30 * 86_400_000 + number * 1000)
    assert len(listed(repo.fork("fork"))) == 30
    result(repo.request("DELETE", "/refs/refs/tags/v1"))
    assert (len(listed(repo)), len(result(repo.namespace.get("/examples")))) == (30, 20)


def test_an_append_token_cannot_push_runs_away(repo):
    head = [repo.record(id=str(number), example=example(number)) for number in range(20)][-1]
    objects, tip = [], head
    for number in range(10):
        objects += dated(1_577_836_800 + number, tip)
        tip = oid(objects[-3])
    updates = [(head, tip, MAIN), (ZERO, tip, "refs/tags/t")]
    report = push(repo, updates, pack(list(dict.fromkeys(objects))), repo.mint("append"))
    assert report[1:] == [f"ok {MAIN}", "ok refs/tags/t"]
    assert (len(listed(repo)), len(result(repo.namespace.get("/examples")))) == (20, 20)
    assert repo.post_run(id="0", result="other").status_code == 409


class Model:
    """A repo as a plain graph."""

    def __init__(self, repo, parents, runs):
        self.repo, self.parents, self.runs = repo, parents, runs
        self.refs, self.offered = {}, set()

    def reached(self, tips=None):
        found, waiting = set(), list(self.refs.values() if tips is None else tips)
        while waiting:
            if (sha := waiting.pop()) not in found:
                found.add(sha)
                waiting += self.parents[sha]
        return found

    def verify(self):
        reached = self.reached()
        self.offered &= reached
        assert {run["sha"] for run in listed(self.repo)} == reached & self.runs
        examples = result(self.repo.namespace.get("/examples", limit=200))
        assert {each["sha"] for each in examples if each["repo"] == self.repo.name} == self.offered


@pytest.mark.parametrize("seed", range(3))
def test_the_catalog_is_what_a_plain_walk_finds(namespace, seed):
    chance, parents, runs = random.Random(seed), {}, set()
    models = [Model(namespace.create(), parents, runs)]
    append = namespace.mint("*", "append")

    def dates(count):
        """Long stretches of one era are what mislead git."""
        era = chance.choice([10**9, 15 * 10**8, 17 * 10**8, 4 * 10**9])
        return [era + chance.randrange(-500, 500) for _ in range(count)]

    def record(model):
        records = [
            {"code": "1", "status": "completed", "updatedAt": seconds * 1000}
            for seconds in dates(chance.randint(1, 9))
        ]
        records[0]["example"] = example(len(parents))
        receipts = result(model.repo.request("POST", "/runs/batch", json={"runs": records}))
        for receipt in receipts:
            parents[receipt["sha"]] = [model.refs[MAIN]] if MAIN in model.refs else []
            model.refs[MAIN] = receipt["sha"]
            runs.add(receipt["sha"])
        model.offered.add(receipts[0]["sha"])

    def move(model, name, new, objects=()):
        old, token = model.refs.get(name, ZERO), chance.choice([None, append])
        goes_on = new != ZERO and name.startswith("refs/heads/") and old in model.reached([new])
        if objects:
            is_done = push(model.repo, [(old, new, name)], pack(objects), token)[1] == f"ok {name}"
        elif old == ZERO:
            is_done = model.repo.request(
                "POST", "/refs", token, json={"name": name, "target": new}
            ).is_success
        elif new == ZERO:
            is_done = model.repo.request("DELETE", f"/refs/{name}", token).is_success
        else:
            is_done = model.repo.request("PATCH", f"/refs/{name}", token, json={"target": new}).is_success
        assert is_done == (not token or old in (ZERO, new) or goes_on)
        if is_done:
            model.refs = {ref: sha for ref, sha in (model.refs | {name: new}).items() if sha != ZERO}

    def push_commits(model, name, known):
        tips, objects = chance.sample(known, min(len(known), chance.choice([1, 1, 2]))), []
        if name in model.refs and chance.random() < 0.6:
            tips = list(dict.fromkeys([model.refs[name], *tips[1:]]))
        for seconds in dates(chance.randint(1, 9)):
            is_run = chance.random() < 0.5
            text = b"x %d\n\n" % len(parents) + is_run * (
                b"Codemode-Execution: e%d\nCodemode-Status: error\n" % len(parents)
            )
            objects += dated(seconds, *tips, text=text)
            parents[sha := oid(objects[-3])] = tips
            tips = [sha]
            runs.update([sha] * is_run)
        move(model, name, sha, list(dict.fromkeys(objects)))

    record(models[0])
    for step in range(45):
        model = chance.choice(models)
        known = sorted(model.reached())
        name = chance.choice([MAIN, "refs/heads/side", "refs/tags/a", "refs/tags/b"])
        action = chance.choice(["record", "record", "push", "push", "move", "move", "delete", "fork"])
        if action == "record":
            record(model)
        elif action == "push":
            push_commits(model, name, known)
        elif action == "move":
            move(model, name, chance.choice([model.refs[MAIN], chance.choice(known)]))
        elif action == "delete" and name != MAIN and name in model.refs:
            move(model, name, ZERO)
        elif action == "fork":
            only = chance.random() < 0.7
            models.append(
                fork := Model(model.repo.fork(f"fork{step}", default_branch_only=only), parents, runs)
            )
            fork.refs, model = {MAIN: model.refs[MAIN]} if only else dict(model.refs), fork
        model.verify()
    for model in models:
        model.verify()
        line, sha = [], model.refs[MAIN]
        while sha:
            line += [sha] * (sha in runs)
            sha = next(iter(parents[sha]), None)
        preview = result(model.repo.request("POST", "/trim", json={"keep": 2}))
        assert preview["commits_removed"] == (len(model.reached(line[1:2])) - 1 if len(line) > 2 else 0)


@pytest.mark.parametrize(
    ("sent", "at"),
    [
        (1798268326.5, "2026-12-26T06:58:46.500Z"),
        (1798268326500, "2026-12-26T06:58:46.500Z"),
        (10**9, "2001-09-09T01:46:40.000Z"),
        (999, "1970-01-01T00:00:00.999Z"),
        ("2026-03-04T05:06:07.089Z", "2026-03-04T05:06:07.089Z"),
        ("2026-03-04 07:06:07+02:00", "2026-03-04T05:06:07.000Z"),
        ("2026-03-04T05:06:07.123456", "2026-03-04T05:06:07.123Z"),
        ("2026-03-04", "2026-03-04T00:00:00.000Z"),
    ],
)
def test_a_time_may_be_milliseconds_seconds_or_text(repo, sent, at):
    sha = repo.record(id="once", createdAt=sent)
    assert result(repo.get("/runs/once"))["at"] == at
    assert result(repo.post_run(id="once", createdAt=sent), 200)["sha"] == sha


@pytest.mark.parametrize(
    "sent", ["yesterday", "", "1969-12-31T00:00:00Z", -1, 1798268326500000, True, [], float("nan")]
)
def test_what_is_no_time_is_refused(repo, sent):
    refused = repo.post_run(updatedAt=sent)
    assert error(refused) == (400, 10100) and "updatedAt: it must be epoch milliseconds" in message(refused)


def test_a_run_from_the_future_does_not_stay_on_top(namespace):
    future = namespace.repo("a").post_run(id="future", updatedAt="9999-01-01")
    assert "dated in the future" in notes(future)[0]
    text = b"x\n\nCodemode-Execution: pushed\nCodemode-Status: error\n"
    objects = dated(200_000_000_000, text=text)
    push(namespace.create("b"), [(ZERO, oid(objects[0]), MAIN)], pack(objects))
    namespace.repo("c").record(id="now")
    assert ids(namespace) == ["now", "pushed", "future"]
    cursor = namespace.get("/runs", limit=2).json()["result_info"]["cursor"]
    assert [run["at"][:4] for run in listed(namespace, cursor=cursor)] == ["9999"]


@pytest.mark.one_machine
def test_what_the_first_release_damaged_is_found_and_repaired(new_server):
    server = new_server(False).unpack(DAMAGED)
    found = server.cli("check", check=False).stdout
    assert "demo/agent: 20 runs in its history are not listed" in found and "demo/fork: 20" in found
    assert "`artifacts repair`" in found and "demo/other" not in found
    repaired = server.cli("repair")
    assert "Repos mended: 2 of 3" in repaired.stdout and "cannot come back" in repaired.stderr
    server.cli("check")
    assert "Repos mended: 0 of 3" in server.cli("repair").stdout
    namespace = Namespace(server.start())
    assert "already using" in server.cli("repair", check=False).stderr
    assert_repaired(namespace)


def assert_repaired(namespace):
    history = [f"new-{number}" for number in range(20)] + [f"old-{number}" for number in range(10)]
    for repo in map(namespace.repo, ("agent", "fork")):
        assert ids(repo) == history[::-1]
        assert ids(repo, search="zebra") == ids(repo, connector="lamps") == history[19::-1]
        assert repo.post_run(id="new-0", code="other").status_code == 409
    other = namespace.repo("other")
    assert ids(namespace).index("future") < ids(namespace).index("new-19")
    guesses = [other.post_run(id="leaky", result=text) for text in ("hunter2zebracode", "wrong guess")]
    assert [each.status_code for each in guesses] == [409, 409]
    assert other.post_run(id="seconds", createdAt=1798268326.5).status_code == 200
    [marked] = result(namespace.get("/examples"))
    undo = namespace.request(
        "PATCH", f"/examples/{marked['id']}", namespace.mint("*", "append"), json={"ok": True}
    )
    assert undo.status_code == 403
