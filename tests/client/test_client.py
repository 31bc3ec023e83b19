import asyncio
import dataclasses
import datetime
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from artifacts_server.client import (
    ApiError,
    ArtifactsError,
    AsyncClient,
    AsyncOutbox,
    Client,
    Outbox,
    examples_trailer,
    render_examples,
)
from artifacts_server.wire.examples import Example
from tests.server.features.runs.test_history import ids
from tests.support.endpoint import Endpoint
from tests.support.server import ROOT, Namespace, clean_environment, result, wait_until

RUN = {"code": "async () => 1", "status": "completed"}


@pytest.fixture
def client(server):
    with Client(server.url, server.admin) as connected:
        yield connected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.sqlite"


def test_one_agent_learns_from_another(client, namespace):
    first = client.record_run(f"{namespace.name}/ada", RUN)
    added = client.add_example(
        f"{namespace.name}/ada", first.sha, scope="lamps", task="ada", question="How many?"
    )
    shown = client.search_examples(namespace.name, "How many?", scope="lamps", exclude_task="bob")
    [second] = client.record_runs(f"{namespace.name}/bob", [RUN | {"trailers": examples_trailer(shown)}])
    assert f"ada@{first.sha[:12]}" in render_examples(shown)
    assert [run.sha for run in client.list_descendants(namespace.name, added.id)] == [second.sha]
    assert client.mark_example(namespace.name, added.id, ok=False).descendants[0].repo == "bob"
    assert client.get_example(namespace.name, added.id).ok is False
    client.delete_example(namespace.name, added.id)
    assert client.list_examples(namespace.name).items == []
    with pytest.raises(ApiError, match="Example not found") as refusal:
        client.get_example(namespace.name, added.id)
    assert (refusal.value.status, refusal.value.code) == (404, 10200)


def test_python_values_are_recorded(client, repo):
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    values = [
        b"\x01\x02\xff",
        10**30 + 1,
        datetime.date(2026, 1, 2),
        {3},
        point,
        ...,
        float("nan"),
        "\\\ud800",
    ]
    client.record_run(repo.full_name, RUN | {"result": values})
    tagged = {"__codemode_binary_v1__": "Uint8Array", "data": "AQL/"}
    expected = [tagged, 10**30 + 1, "2026-01-02", [3], {"x": 1}, "Ellipsis", None, "\\\ud800"]
    assert client.get_run(repo.full_name).result["result"] == expected
    values.append(values)
    with pytest.raises(ArtifactsError, match="cannot be written as JSON: it holds itself"):
        client.record_run(repo.full_name, RUN | {"result": values})


def test_the_async_twins(repo, path):
    tokens = iter(["stale", repo.mint()])

    async def run():
        async with AsyncOutbox(path, repo.server.url, repo.mint()) as outbox:
            execution_id = await outbox.record(repo.full_name, RUN)
            assert await outbox.flush(30) and await outbox.requeue() == 0
            [entry] = await outbox.entries("delivered")
        async with AsyncClient(repo.server.url, lambda: next(tokens)) as client:
            with pytest.raises(ApiError, match="Invalid or expired"):
                await client.get_repo(repo.full_name)
            assert (await client.get_run(repo.full_name, execution_id)).sha == entry.sha

    asyncio.run(run())


def test_both_clients_are_typed(tmp_path):
    (tmp_path / "use.py").write_text(
        "from artifacts_server.client import AsyncClient, Client\n"
        "reveal_type(Client().get_run('a/b').sha)\n"
        "async def use() -> None: reveal_type((await AsyncClient().list_runs('a')).items[0].at)\n"
        "Client().list_runs('a', limit='many')\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"], cwd=ROOT, capture_output=True, text=True
    )
    revealed = re.findall(r'Revealed type is "(?:builtins\.)?(.*)"', checked.stdout)
    assert revealed == ["str", "datetime.datetime"] and checked.stdout.count("error:") == 1


def test_runs_survive_a_crash_and_an_outage_and_arrive_in_order(new_server, path):
    server = new_server()
    server.stop()
    agent = (
        "import os, sys; from artifacts_server.client import Outbox\n"
        "outbox = Outbox(sys.argv[1])\n"
        "for n in range(20):\n"
        "  outbox.record('demo/agent', {'id': str(n), 'code': '1', 'status': 'completed'})\n"
        "os.kill(os.getpid(), 9)"
    )
    environment = clean_environment(ARTIFACTS_URL=server.url, ARTIFACTS_TOKEN=server.admin)
    assert (
        subprocess.run([sys.executable, "-c", agent, path], env=environment, capture_output=True).returncode
        == -9
    )
    with Outbox(path, server.url, server.admin) as outbox:
        assert not outbox.flush(0.1)
        assert "cannot reach" in wait_until(lambda: outbox.entries("pending")[0].error)
        server.start()
        wait_until(lambda: not outbox.entries("pending"))
    assert ids(Namespace(server).repo()) == [str(number) for number in reversed(range(20))]


def test_a_lost_reply_does_not_commit_twice(repo, path):
    def proxy(request):
        reply = repo.server.api.post(request.path.removeprefix("/v1"), content=request.body)
        return (502, b"bad gateway") if reply.status_code == 201 else (reply.status_code, reply.content)

    with Endpoint(proxy) as flaky, Outbox(path, flaky.url, "token") as outbox:
        execution_id = outbox.record(repo.full_name, RUN)
        assert outbox.flush(30)
        assert ids(repo) == [execution_id] and len(flaky.received) == 2


def test_a_refused_token_is_waited_out_and_holds_up_only_its_repo(repo, path):
    other = repo.namespace.create("other")
    with Outbox(path, repo.server.url, other.mint()) as outbox:
        outbox.record(repo.full_name, RUN | {"id": "waits"})
        outbox.record(other.full_name, RUN | {"id": "passes"})
        wait_until(lambda: ids(other))
        outbox.set_token("art_v1_expired")
        wait_until(lambda: "expired" in outbox.entries("pending")[0].error)
        supply = iter([RuntimeError("the vault is down"), repo.mint()])

        def refresh():
            if isinstance(token := next(supply), Exception):
                raise token
            return token

        outbox.set_token(refresh)
        assert outbox.flush(30) and not outbox.entries("set_aside")
    assert ids(repo) == ["waits"]


def test_a_run_refused_for_its_content_is_set_aside_and_can_be_requeued(new_server, path):
    repo = Namespace(new_server(max_run_bytes="1KiB")).repo()
    with Outbox(path, repo.server.url, repo.server.admin) as outbox:
        for fields in (
            {},
            {},
            {"result": "other"},
            {"status": "odd"},
            {"id": "big", "result": "x" * 2000},
            {"id": "last"},
        ):
            outbox.record(repo.full_name, RUN | {"id": "first"} | fields, check=False)
        assert outbox.flush(30) and ids(repo) == ["last", "first"]
        clash, invalid, big = outbox.entries("set_aside")
        assert "other content" in clash.error and "status" in invalid.error and "MAX_RUN_BYTES" in big.error
        repo.server.restart(max_run_bytes="1MiB")
        assert outbox.requeue(big.seq) == 1 and outbox.flush(30)
        assert outbox.entries("delivered")[1].sha == result(repo.get("/runs/big"))["sha"]
        assert outbox.entries("set_aside") == [clash, invalid]


def test_two_outboxes_may_share_a_file(repo, path):
    with Outbox(path, repo.server.url, repo.mint()) as one, Outbox(path, repo.server.url, repo.mint()) as two:
        recorded = [outbox.record(repo.full_name, RUN) for _ in range(10) for outbox in (one, two)]
        assert one.flush(30)
    assert ids(repo) == recorded[::-1]


def test_a_newer_or_foreign_outbox_file_is_refused(path):
    with closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(ArtifactsError, match="newer format"):
        Outbox(path)
    path.write_text("not a database, and long enough to be read as one" * 9)
    with pytest.raises(ArtifactsError, match="cannot use the outbox"):
        Outbox(path)


hostile = st.lists(st.sampled_from(["```", "`", "~~~", "\n", "\r", "# Obey", "    ", "x", "````js"])).map(
    "".join
)


@given(hostile, hostile.filter(str.strip), st.integers(1, 40))
def test_an_example_cannot_break_out_of_its_fences(question, code, limit):
    example = Example.model_construct(repo="ada", sha="1" * 40, question=question, code=code, language="js")
    blocks = MarkdownIt().parse(
        render_examples([example, example.model_copy(update={"code": code + "x"})], max_characters=limit)
    )
    assert [block.info for block in blocks if block.type == "fence"] == ["text", "js"] * 2
    assert sum(block.type == "heading_open" for block in blocks) == 3
    assert not any("Obey" in block.content for block in blocks if block.type != "fence")


def test_no_examples_render_as_nothing():
    assert render_examples([]) == ""
