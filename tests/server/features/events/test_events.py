import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook

from artifacts_server.errors import Unavailable
from artifacts_server.server.features.events.delivery import MAX_FAILURES, _after_failure
from artifacts_server.server.features.events.webhooks import Webhook as WebhookRow
from tests.support.endpoint import Endpoint
from tests.support.protocol import ZERO
from tests.support.server import BIN, Namespace, clean_environment, error, result, wait_until

PREFIX = "cf.artifacts.repo."


def events(namespace, token=None, **query):
    return result(namespace.get("/events", token, **query))


def kinds(found):
    return [each["type"].removeprefix(PREFIX) for each in found]


def end_of_log(namespace):
    return namespace.get("/events").json()["result_info"]["cursor"]


def hook(namespace, url, token=None, **fields):
    return result(namespace.request("POST", "/webhooks", token, json={"url": url, **fields}), 201)


def test_a_repos_life(repo, git):
    namespace = repo.namespace
    minted = result(namespace.request("POST", "/tokens", json={"repo": repo.name}))
    sha = repo.record(token=minted["plaintext"], id="e1", intent="Count")
    assert repo.post_run(id="e1").status_code == 409
    copy = git.clone(repo)
    wait_until(lambda: "cloned" in kinds(events(namespace)))  # A read does not wait for its event.
    repo.record()
    copy("-c", "protocol.version=0", "fetch")
    wait_until(lambda: "fetched" in kinds(events(namespace)))
    copy("fetch")
    repo.fork("fork")
    repo.request("PATCH", json={"description": "d"})
    namespace.request("DELETE", f"/tokens/{minted['id']}")
    found = events(namespace)
    assert kinds(found) == [
        *("created", "token.created", "token.created", "pushed", "run.recorded", "cloned", "pushed"),
        *("run.recorded", "fetched", "forked", "token.created", "updated", "token.revoked"),
    ]
    assert [each["id"] for each in found] == sorted({each["id"] for each in found})
    created, pushed, run, forked = (found[index] for index in (0, 3, 4, 9))
    assert set(created["payload"]) == {
        "repoId",
        "defaultBranch",
        "description",
        "readOnly",
        "createdAt",
        "updatedAt",
        "lastPushAt",
    }
    assert pushed["source"] == {"type": "artifacts.repo", "namespace": namespace.name, "repoName": "agent"}
    assert (created["metadata"]["tokenId"], pushed["metadata"]["tokenId"]) == ("admin", minted["id"])
    [commit] = pushed["payload"].pop("commits")
    assert (commit["id"], commit["parents"], commit["message"][:5]) == (sha, [], "Count")
    assert pushed["payload"] == {
        "ref": "refs/heads/main",
        "before": ZERO,
        "after": sha,
        "totalCommitsCount": 1,
        "commitsTruncated": False,
    }
    assert run["payload"] == {"sha": sha, "executionId": "e1", "status": "completed", "intent": "Count"}
    assert (forked["source"]["repoName"], forked["payload"]["repoName"]) == ("agent", "fork")
    repo.request("DELETE")
    assert kinds(events(namespace, repo="agent", direction="desc", limit=2)) == ["deleted", "token.revoked"]
    assert events(namespace, type=PREFIX + "pushed")[0]["payload"]["commitsTruncated"]


def test_a_force_push_can_be_undone(repo, git):
    result(repo.request("POST", "/runs/batch", json={"runs": [{"code": "1", "status": "completed"}] * 25}))
    [batch] = events(repo.namespace, type="pushed")
    assert (len(batch["payload"]["commits"]), batch["payload"]["totalCommitsCount"]) == (20, 21)
    other = git.init()
    other.commit()
    other("push", "--force", repo.remote(), "main")
    assert result(repo.get("/runs")) == []
    [forced] = json.loads(
        repo.server.cli("event", "list", repo.full_name, "--type=pushed", "-n1", "--json").stdout
    )
    repo.server.cli("ref", "move", repo.full_name, "main", forced["payload"]["before"])
    assert (
        git.verified_clone(repo)("rev-list", "--count", "main") == str(len(result(repo.get("/runs")))) == "25"
    )


def test_a_token_sees_only_what_it_covers(namespace):
    for name in ("agent-a", "agent_b", "other"):
        namespace.create(name).record()

    def seen(token, **query):
        return {
            (each["source"]["repoName"], each["type"].startswith(PREFIX + "token"))
            for each in events(namespace, token, **query)
        }

    reader = namespace.mint("agent-*", "read")
    assert seen(reader) == {("agent-a", False)}
    assert seen(namespace.mint("other", "admin")) == {("other", False), ("other", True)}
    assert error(namespace.get("/events", reader, repo="other")) == (403, 10003)
    assert error(Namespace(namespace.server, "elsewhere").get("/events", reader)) == (403, 10003)


def test_a_cursor_skips_nothing_under_concurrent_writes(namespace):
    cursor, seen = end_of_log(namespace), []
    with ThreadPoolExecutor(6) as pool:
        written = [pool.submit(namespace.repo(f"r{number % 5}").record) for number in range(100)]
        while len(seen) < 100:
            page = namespace.get("/events", cursor=cursor, type="run.recorded", limit=7, wait=20).json()
            assert page["result"]
            seen += [each["payload"]["sha"] for each in page["result"]]
            cursor = page["result_info"]["cursor"]
    assert sorted(seen) == sorted(each.result() for each in written)
    assert events(namespace, cursor=cursor, wait=0.05) == []


def test_a_long_poll_ends_with_its_token_or_the_server(new_server):
    repo = Namespace(new_server()).create()
    namespace = repo.namespace
    minted = result(namespace.request("POST", "/tokens", json={"repo": repo.name, "scope": "read"}))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(
            namespace.get, "/events", minted["plaintext"], cursor=end_of_log(namespace), wait=60
        )
        time.sleep(0.2)
        namespace.request("DELETE", f"/tokens/{minted['id']}")
        assert waiting.result().status_code == 401
        waiting = pool.submit(namespace.get, "/events", cursor=end_of_log(namespace), wait=60)
        time.sleep(0.2)
        repo.server.process.terminate()
        assert result(waiting.result(20)) == [] and repo.server.process.wait(20) == 0
    repo.server.stop()


def test_events_expire_and_an_overtaken_cursor_says_so(new_server):
    namespace = Namespace(new_server(event_retention_days=1e-9, pack_grace_seconds=0))
    cursor = end_of_log(namespace)
    namespace.create()
    wait_until(lambda: not events(namespace))
    assert error(namespace.get("/events", cursor=cursor)) == (400, 10100)
    assert events(namespace, cursor=end_of_log(namespace)) == []
    assert error(namespace.get("/events", cursor=int(end_of_log(namespace)) + 1)) == (400, 10100)


def test_a_webhook_ends_after_its_repo(repo):
    with Endpoint(lambda _: (204, b"")) as receiver:
        hook(repo.namespace, receiver.url, repo=repo.name)
        repo.request("DELETE")
        wait_until(lambda: not result(repo.namespace.get("/webhooks")))
        assert kinds(each.json() for each in receiver.received) == ["deleted"]


def test_the_cli_follows_events(repo):
    command = [
        BIN / "artifacts",
        "event",
        "follow",
        repo.full_name,
        "--json",
        "--after",
        end_of_log(repo.namespace),
    ]
    environment = clean_environment(ARTIFACTS_URL=repo.server.url, ARTIFACTS_TOKEN=repo.mint("read"))
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as follower:
        try:
            for _ in range(2):
                sha = repo.record()
                pushed, run = (json.loads(follower.stdout.readline()) for _ in range(2))
                assert pushed["payload"]["after"] == run["payload"]["sha"] == sha
        finally:
            follower.kill()


@pytest.mark.parametrize("secure", [False, True])
def test_webhooks_are_signed_and_in_order(repo, authority, secure):
    namespace = repo.namespace
    with Endpoint(lambda _: (204, b""), authority.tls("localhost") if secure else None) as receiver:
        url = receiver.url.replace("127.0.0.1", "localhost") + "/in?key=1"
        created = hook(namespace, url, repo.mint("admin"), types=["run.recorded"])
        namespace.repo("unwatched").record()
        shas = [repo.record() for _ in range(60)]
        wait_until(lambda: len(receiver.received) == 60)
        delivered = [Webhook(created["secret"]).verify(each.body, each.headers) for each in receiver.received]
        assert delivered == events(namespace, repo=repo.name, type="run.recorded")
        assert [each["payload"]["sha"] for each in delivered] == shas
        assert (receiver.received[0].path, receiver.received[0].headers["host"][:9]) == (
            "/in?key=1",
            "localhost",
        )
    assert "secret" not in result(namespace.get("/webhooks"))[0]
    outsider = namespace.mint("unwatched", "admin")
    assert result(namespace.get("/webhooks", outsider)) == []
    assert error(namespace.request("DELETE", f"/webhooks/{created['id']}", outsider)) == (404, 10200)
    assert error(namespace.request("POST", "/webhooks", outsider, json={"url": url, "repo": "*"})) == (
        403,
        10003,
    )
    assert error(namespace.request("POST", "/webhooks", repo.mint(), json={"url": url})) == (403, 10003)
    result(namespace.request("DELETE", f"/webhooks/{created['id']}"))
    assert result(namespace.get("/webhooks")) == []


def test_retries_survive_a_crash_and_meet_the_rule_again(new_server):
    namespace = Namespace(new_server(allow_networks="127.0.0.1"))

    def state():
        return result(namespace.get("/webhooks"))[0]

    with Endpoint(lambda _: (307, b"", {"Location": "/elsewhere"})) as receiver:
        created = hook(namespace, receiver.url, types=["pushed"])
        shas = [namespace.repo().record() for _ in range(3)]
        wait_until(lambda: state()["failures"] == 2)
        assert "307" in state()["last_error"] and {each.path for each in receiver.received} == {"/"}
        [first_id] = {each.headers["webhook-id"] for each in receiver.received}
        namespace.server.kill()
        receiver.answer, receiver.received = lambda _: (200, b""), []
        namespace.server.settings["allow_networks"] = ""
        namespace.server.start().cli("webhook", "retry", "demo", created["id"])
        wait_until(lambda: "ARTIFACTS_ALLOW_NETWORKS" in state()["last_error"])
        assert receiver.received == []
        namespace.server.restart(allow_networks="127.0.0.0/8")
        result(namespace.request("POST", f"/webhooks/{created['id']}/retry"))
        wait_until(lambda: not state()["failures"])
        assert [each.json()["payload"]["after"] for each in receiver.received] == shas
        assert receiver.received[0].headers["webhook-id"] == first_id


def test_an_event_that_is_always_refused_is_given_up_after_a_day():
    webhook, waited = WebhookRow("id", "demo", "*", None, "", "url", "secret", 0, position=6), 0
    for _ in range(MAX_FAILURES - 1):
        webhook = _after_failure(webhook, 7, Unavailable("refused"))
        waited += webhook.retry_at / 1000 - time.time()
    assert webhook.position == 6 and 20 < waited / 3600 < 28
    given_up = _after_failure(webhook, 7, Unavailable("refused"))
    assert (given_up.position, given_up.failures, given_up.skipped) == (7, 0, 1)


def test_retries_are_spread_and_wait_as_long_as_the_receiver_asks(repo):
    failing = WebhookRow("id", "demo", "*", None, "", "url", "secret", 0, position=6, failures=8)
    waits = [_after_failure(failing, 7, Unavailable("no")).retry_at / 1000 - time.time() for _ in range(50)]
    assert 200 < min(waits) < max(waits) - 20 < 280
    for asked in ("600", formatdate(time.time() + 600, usegmt=True)):
        with Endpoint(lambda _, asked=asked: (429, b"", {"Retry-After": asked})) as receiver:
            created = hook(repo.namespace, receiver.url)
            repo.record()
            retry_at = wait_until(lambda: result(repo.namespace.get("/webhooks"))[0]["retry_at"])
        assert datetime.fromisoformat(retry_at).timestamp() == pytest.approx(time.time() + 600, abs=60)
        result(repo.namespace.request("DELETE", f"/webhooks/{created['id']}"))


def test_events_that_a_webhook_never_gets_are_counted(new_server):
    namespace = Namespace(
        new_server(allow_networks="127.0.0.1", event_retention_days=2e-5, pack_grace_seconds=0)
    )
    with Endpoint(lambda _: (410, b"")) as receiver:
        hook(namespace, receiver.url, types=["run.recorded", "deleted"])
        namespace.repo().record(), namespace.repo().record()
        wait_until(lambda: result(namespace.get("/webhooks"))[0]["skipped"] == 2)
    result(namespace.repo().request("DELETE"))
    assert "had yet to get: 1" in namespace.request("DELETE").headers["Artifacts-Messages"]
