"""Rates and quotas hold for every way of writing, and never for reading or cleaning up."""

import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from artifacts_server.client import Outbox
from tests.support import traces
from tests.support.server import Namespace, error, message, notes, result, wait_until

OVER = (429, 10403)
RUN = {"code": "async () => 1", "status": "completed"}


def limit(namespace, token=None, **limits):
    return namespace.request("PUT", "/limits", token, json=limits)


def used(namespace):
    return result(namespace.get("/limits"))["used"]


def batch(repo, size, token=None):
    return repo.request("POST", "/runs/batch", token, json={"runs": [RUN] * size})


def refusal(response):
    assert error(response) == OVER
    assert int(response.headers["retry-after"]) >= 1
    return message(response)


def test_only_the_admin_token_sets_limits(repo):
    namespace, none = repo.namespace, dict.fromkeys(["max_bytes", "max_repos", "writes_per_minute"])
    assert result(namespace.get("/limits", repo.mint("read"))) == none | {
        "keep_runs_days": None,
        "used": {"bytes": 0, "repos": 1},
    }
    assert limit(namespace, namespace.mint("*", "admin"), max_repos=9).status_code == 403
    assert "max_repos" in message(limit(namespace, max_repo=9))
    for bad in ({"max_bytes": -1}, {"writes_per_minute": 0}, {"keep_runs_days": 0}, {"max_repos": 1 << 70}):
        assert limit(namespace, **bad).status_code == 400
    assert result(limit(namespace, max_repos=9))["max_repos"] == 9
    assert notes(limit(namespace, max_bytes=1)) == ["Lifted `max_repos`, since the request left it out"]


@pytest.mark.parametrize("name", ["max_bytes", "writes_per_minute"])
def test_every_way_of_writing_is_refused_and_the_rest_works(repo, git, remote, name):
    namespace, stored = repo.namespace, repo.record(id="stored")
    copy, spare = git.clone(repo), repo.fork("spare")
    copy("push", "origin", "HEAD:side")
    link = result(repo.request("POST", "/links", json={"path": "sent", "method": "PUT"}))["url"]
    result(limit(namespace, **{name: 1}))
    if name == "writes_per_minute":
        repo.record()
    before = git.refs(repo)
    for response in (
        repo.post_run(),
        namespace.repo("new").post_run(),
        repo.commit({"a": "b"}),
        repo.request("POST", "/fork", json={"name": "fork"}),
        namespace.repo("copy").request("POST", "/import", json={"url": remote.address(copy)}),
        repo.server.api.put(link, content=b"x"),
    ):
        assert name in refusal(response)
    assert traces.send(namespace, traces.shopping().spans).status_code == 429
    for contents in (b"small", random.Random(0).randbytes(300_000)):
        copy.commit({"file": contents})
        assert name in copy.fails("push", "origin", "HEAD:side")
    assert git.refs(repo) == before

    assert result(repo.post_run(id="stored"), 200)["sha"] == stored
    git.verified_clone(repo)
    copy("push", "origin", ":side")
    result(spare.request("DELETE"))
    assert used(namespace) == {"bytes": result(repo.get())["size"], "repos": 1}
    result(limit(namespace))
    repo.record()


def test_use_follows_every_change(repo, git):
    namespace = repo.namespace

    def is_right():
        sizes = [each["size"] for each in result(namespace.get("/repos"))]
        return used(namespace) == {"bytes": sum(sizes), "repos": len(sizes)} and all(sizes)

    shas = [repo.record(id=f"run{number}", result=number) for number in range(4)]
    fork = repo.fork("fork")
    assert is_right()
    git.clone(repo)("push", "--force", "origin", f"{shas[2]}:main")
    assert result(repo.request("POST", "/gc", json={"grace_seconds": 0}))["freed"] and is_right()
    result(fork.request("POST", "/trim", json={"keep": 1, "confirm": True}))
    assert is_right()
    result(fork.request("DELETE"))
    assert is_right()
    metrics = repo.server.metrics()
    assert metrics[f'artifacts_namespace_bytes{{namespace="{namespace.name}"}}'] == used(namespace)["bytes"]
    assert metrics[f'artifacts_namespace_repos{{namespace="{namespace.name}"}}'] == 1


@pytest.mark.parametrize("owner", ["namespace", "token"])
def test_racing_writers_make_no_more_repos_than_allowed(namespace, owner):
    result(limit(namespace, max_repos=3 if owner == "namespace" else None))
    token = namespace.mint("*", "append", max_repos=3 if owner == "token" else None)
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda number: namespace.repo(f"r{number}").post_run(token), range(12)))
    assert sorted(each.status_code for each in replies) == [201] * 3 + [429] * 9
    assert all("max_repos" in refusal(each) for each in replies if each.status_code == 429)
    first = namespace.repo(result(namespace.get("/repos"))[0]["name"])
    first.record(token=token)
    result(first.request("DELETE"))
    namespace.repo("another").record(token=token)


def test_racing_writers_stay_within_the_bytes(namespace):
    result(limit(namespace, max_bytes=50_000))
    noise = random.Random(0).randbytes(10_000).hex()
    with ThreadPoolExecutor(12) as pool:
        replies = list(
            pool.map(lambda number: namespace.repo(f"r{number}").post_run(result=noise), range(12))
        )
    assert {each.status_code for each in replies} == {201, 429}
    assert 35_000 < used(namespace)["bytes"] <= 50_000


def test_a_batch_costs_its_new_runs(repo):
    token = repo.mint("append", writes_per_minute=5)
    assert "send fewer runs" in refusal(batch(repo, 6, token))
    result(batch(repo, 4, token))
    assert "try again in" in refusal(batch(repo, 3, token))
    repo.record(token=token)
    refusal(repo.post_run(token))
    assert len(result(repo.get("/runs"))) == 5
    repo.record(token=repo.mint("append"))


def test_a_rate_comes_back(repo):
    token = repo.mint("append", writes_per_minute=60)
    result(batch(repo, 60, token))
    assert 1 < int(batch(repo, 20, token).headers["retry-after"]) <= 20
    wait_until(lambda: repo.post_run(token).status_code == 201)


def test_verdicts_and_tags_count_too(repo):
    sha, token = repo.record(), repo.mint("write", writes_per_minute=2)
    result(repo.request("PUT", f"/runs/{sha}/verdict", token, json={"verdict": "right"}))
    result(repo.request("POST", "/refs", token, json={"name": "refs/tags/one", "target": sha}))
    refusal(repo.request("POST", "/refs", token, json={"name": "refs/tags/two", "target": sha}))
    refusal(repo.request("PUT", f"/runs/{sha}/verdict", token, json={"verdict": "wrong"}))


def test_a_minted_token_shares_its_minters_limits(namespace):
    minter = namespace.mint("*", "admin", writes_per_minute=4, max_repos=1, label="team")

    def minted(by, **fields):
        return result(
            namespace.request("POST", "/tokens", by, json={"repo": "*", "scope": "admin", **fields})
        )

    child = minted(minter, writes_per_minute=1000, max_repos=1000)["plaintext"]
    grandchild = minted(child)["plaintext"]
    first = result(namespace.request("POST", "/repos", grandchild, json={"name": "one"}))["token"]
    assert "max_repos" in refusal(namespace.repo("two").post_run(child))
    for token in (minter, child, first):
        namespace.repo("one").record(token=token)
    for token in (minter, child, grandchild, first):
        assert "writes_per_minute" in refusal(namespace.repo("one").post_run(token))
    listed = result(namespace.get("/tokens"))
    assert {(each["writes_per_minute"], each["max_repos"]) for each in listed} == {(4, 1)}
    assert {each["label"] for each in listed} == {"team", None}


def test_a_fork_counts_where_it_lands(repo):
    repo.record()
    other = Namespace(repo.server, f"{repo.namespace.name}-other")
    result(limit(other, max_bytes=1))
    assert other.name in refusal(repo.request("POST", "/fork", json={"name": "f", "namespace": other.name}))


def test_an_outbox_waits_and_loses_nothing(repo, tmp_path):
    result(limit(repo.namespace, max_bytes=1))
    with Outbox(tmp_path / "outbox", repo.server.url, repo.mint("append")) as outbox:
        for number in range(5):
            outbox.record(repo.full_name, RUN | {"id": f"run{number}"})
        wait_until(lambda: any("max_bytes" in (each.error or "") for each in outbox.entries()))
        assert {each.state for each in outbox.entries()} == {"pending"}
        result(limit(repo.namespace))
        assert outbox.flush(60)
    assert [each["execution_id"] for each in result(repo.get("/runs"))] == [f"run{n}" for n in range(5)][::-1]


def test_a_file_of_more_runs_than_the_rate_is_pushed_in_parts(repo):
    token, lines = repo.mint("append", writes_per_minute=120), "\n".join([json.dumps(RUN)] * 122)
    repo.server.cli("run", "push", repo.full_name, "-", input=lines, ARTIFACTS_TOKEN=token)
    assert len(result(repo.get("/runs", limit=200))) == 122
    assert (
        json.loads(repo.server.cli("token", "inspect", "--json", input=token).stdout)["writes_per_minute"]
        == 120
    )


def test_accepted_spans_become_runs_as_the_rate_allows(new_server):
    namespace = Namespace(new_server(trace_settle_seconds=0.3))
    result(limit(namespace, writes_per_minute=3))
    traces.accepted(traces.send(namespace, [span for _ in range(4) for span in traces.shopping().spans]))
    assert len(traces.runs(namespace, 3)) == 3
    result(limit(namespace))
    assert len(traces.runs(namespace, 8)) == 8


def test_the_commands(repo):
    cli, name = repo.server.cli, repo.namespace.name
    cli("namespace", "limit", name, "--max-bytes", "2MB", "--max-repos", "1")
    cli("namespace", "limit", name, "--max-bytes", "none", "--writes-per-minute", "90")
    shown = json.loads(cli("namespace", "get", name, "--json").stdout)
    assert (shown["max_bytes"], shown["max_repos"], shown["writes_per_minute"]) == (None, 1, 90)
    assert shown["used"] == {"bytes": 0, "repos": 1}
    assert "used_bytes" in cli("namespace", "get", name).stdout
    assert "max_repos" in cli("repo", "create", f"{name}/second", check=False).stderr
    assert "neither a size" in cli("namespace", "limit", name, "--max-bytes", "lots", check=False).stderr
    token = cli("token", "create", repo.full_name, "--label", "ci", "--writes-per-minute", "1").stdout.strip()
    repo.record(token=token)
    refusal(repo.post_run(token))


@pytest.mark.one_machine
def test_check_recounts(new_server):
    server = new_server()
    Namespace(server).repo().record()
    server.stop()
    with closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as catalog, catalog:
        catalog.execute("UPDATE namespaces SET used_bytes = 7")
    done = server.cli("check", check=False)
    assert "demo: its use is not the sum" in done.stdout + done.stderr
    server.cli("repair")
    server.cli("check")
