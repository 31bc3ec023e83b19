"""Changing, losing and outgrowing the embedding model, against a scripted service."""

import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from artifacts_server.server.features.examples.recall.questions import read
from artifacts_server.server.features.examples.recall.ranking import Ranking
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.sql.examples import UNJUDGED, Candidate
from artifacts_server.wire.examples import SearchExamples
from tests.server.features.examples.test_examples import offer, search, tasks
from tests.support import questions
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, error, message, result, wait_until


def bag_of_words(text, size):
    vector = [0.0] * size
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


def embeddings(request):
    size = {"small": 16, "Qwen3-Embedding-0.6B": 32}[request.json()["model"]]
    items = [
        {"index": n, "embedding": bag_of_words(text, size)} for n, text in enumerate(request.json()["input"])
    ]
    return 200, {"data": items[::-1]}


@pytest.fixture
def service():
    with Endpoint(embeddings) as endpoint:
        yield endpoint


@pytest.fixture
def repo(new_server, service):
    server = new_server(
        embedding_url=f"{service.url}/v1", embedding_model="small", embedding_key="service-key"
    )
    return Namespace(server).repo()


def embedded(service):
    texts = [text for request in service.received for text in request.json()["input"]]
    service.received.clear()
    return texts


def test_vectors_are_kept_and_a_new_model_embeds_again(repo, service):
    offer(repo, "count lamps"), offer(repo, "order wax for Ada"), offer(repo, "order wax for Bob")
    assert (service.received[0].path, service.received[0].headers["authorization"]) == (
        "/v1/embeddings",
        "Bearer service-key",
    )
    assert embedded(service) == ["count lamps", "order wax for X"]
    repo.server.kill()
    repo.server.start()
    assert tasks(repo.namespace, "lamps", k=1) == ["count lamps"]
    assert embedded(service) == ["lamps"]
    repo.server.restart(embedding_model="Qwen3-Embedding-0.6B")
    assert len(tasks(repo.namespace, "lamps")) == 3
    instructed, *documents = sorted(embedded(service))
    assert instructed.startswith("Instruct: ") and instructed.endswith("\nQuery:lamps")
    assert documents == ["count lamps", "order wax for X"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, {"error": "bad key service-key"}), "it answered 401"),
        ((200, b"<html>"), "not a list of embeddings"),
        ((200, {"data": [{"embedding": ["x"]}]}), "one vector of numbers"),
    ],
)
def test_with_no_model_nothing_is_lost_and_search_says_why(repo, service, git, answer, cause):
    service.answer = lambda _: answer
    sha = offer(repo, "count lamps")["sha"]
    assert git.clone(repo)("rev-parse", "HEAD") == sha
    refused = search(repo.namespace, "lamps")
    assert error(refused) == (503, 10401) and cause in message(refused) and "service-key" not in refused.text
    service.answer = embeddings
    assert (
        result(wait_until(lambda: (reply := search(repo.namespace, "lamps")).is_success and reply))[0]["sha"]
        == sha
    )


def test_a_model_that_changes_under_its_name_is_not_mixed_in(repo, service):
    offer(repo, "count lamps")
    service.answer = lambda _: (200, {"data": [{"embedding": [1, 2]}]})
    assert "now gives 2 dimensions" in message(search(repo.namespace, "lamps"))


@pytest.mark.parametrize("model", ["no/such-model", None])
def test_a_local_model_that_cannot_be_had_is_named(new_server, tmp_path, model):
    settings = {"embedding_model": model or "", "model_cache": tmp_path, "environment": {"HF_HUB_OFFLINE": 1}}
    repo = Namespace(new_server(**settings)).repo()
    offer(repo, "count lamps")
    assert f"{model or 'MiniLM-L6-v2'} is not available" in message(search(repo.namespace, "lamps"))
    assert len(result(repo.namespace.get("/examples"))) == 1


def test_a_failed_download_says_why(new_server, tmp_path):
    with Endpoint(lambda _: (404, {"error": "the mirror has no such model"})) as hub:
        repo = Namespace(new_server(model_cache=tmp_path, environment={"HF_ENDPOINT": hub.url})).repo()
        assert "404" in message(search(repo.namespace, "lamps"))


def test_a_hung_model_holds_up_neither_git_nor_ingest(repo, service, git):
    release = threading.Event()
    service.answer = lambda request: release.wait(60) and embeddings(request)
    with ThreadPoolExecutor(8) as pool:
        searches = [pool.submit(search, repo.namespace, "lamps") for _ in range(8)]
        wait_until(lambda: len(service.received) == 8)
        assert repo.record() == git.clone(repo)("rev-parse", "HEAD")
        assert not any(each.done() for each in searches)
        release.set()
        assert [result(each.result()) for each in searches] == [[]] * 8


def test_the_graph_finds_what_exact_search_finds():
    chance, noise = random.Random(0), np.random.default_rng(0)
    templates = questions.DOMAINS["shop"]
    texts = [
        f"{questions.fill(chance.choice(templates), chance)} {''.join(chance.choices('abcdefgh', k=3))}"
        for _ in range(3020)
    ]
    vectors = np.float32([bag_of_words(text, 64) for text in texts] + noise.normal(0, 0.1, (len(texts), 64)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    made = [read(text) for text in texts]
    stored = [
        Candidate(str(n), f"task {n % 500}", n, UNJUDGED, *made[n].features[:5], None) for n in range(3000)
    ]
    index = ScopeIndex()
    index.update(stored, range(3000), vectors[:3000])

    def found():
        index.settle()
        request = SearchExamples(scope="s", question="q", k=10)
        rankings = [
            Ranking(index, made[n], vectors[n], 0).best(request, lambda ids: np.ones(len(ids)))
            for n in range(3000, 3020)
        ]
        return [{each.example_id for each in ranked} for ranked in rankings]

    exact = found()
    while index.vectors.in_graph < 2900:
        index.vectors.extend_graph()
    assert index.vectors.likely_nearest(vectors[-1], 200) is not None
    assert sum(len(ours & truth) for ours, truth in zip(found(), exact, strict=True)) >= 0.95 * 10 * 20
    # One task crowds the graph's answer, and another must still be found.
    index = ScopeIndex()
    index.update([each._replace(task=str(each.id == "7")) for each in stored], range(3000), vectors[:3000])
    while index.vectors.in_graph < 2900:
        index.vectors.extend_graph()
    assert all(len(ids) == 2 and "7" in ids for ids in found())
    index.withdraw_all()
    index.update([stored[7]], [], vectors[:0])
    assert found() == [{"7"}] * 20


def test_a_server_searches_while_its_graph_grows(repo):
    repo.server.restart(graph_after_shapes=100)
    words = ["".join(random.Random(number).choices("abcdefghijklmnop", k=8)) for number in range(600)]
    for part in (words[:400], words[400:]):
        examples = [{"scope": "lamps", "task": word, "question": f"about {word}"} for word in part]
        runs = [{"code": "1", "status": "completed", "example": example} for example in examples]
        result(repo.request("POST", "/runs/batch", json={"runs": runs}))
        assert [tasks(repo.namespace, f"about {word}", k=1)[0] for word in part[::10]] == part[::10]


@pytest.mark.parametrize("status", [400, 500])
def test_a_text_that_the_service_refuses_spoils_no_search(repo, service, status):
    def picky(request):
        is_refused = any(len(text) > 300 or "poison" in text for text in request.json()["input"])
        return (status, {"error": "input is too large"}) if is_refused else embeddings(request)

    service.answer, long = picky, "count the lamps " * 100
    offer(repo, long, "long"), offer(repo, "poison in the wax"), offer(repo, "order candles")
    assert tasks(repo.namespace, long, k=1) == ["long"]
    assert tasks(repo.namespace, "poison in the wax", k=1) == ["poison in the wax"]
    assert len(tasks(repo.namespace, "order candles")) == 3
    assert "took only the first 199 characters" in wait_until(
        lambda: (log := repo.server.log.read_text()).count("refused a") and log
    )


def test_a_service_that_asks_for_a_pause_gets_it(repo, service):
    service.answer = lambda _: (429, {}, {"Retry-After": "120"})
    waits = [int(search(repo.namespace, "lamps").headers["Retry-After"]) for _ in range(3)]
    assert len(service.received) == 1 and min(waits) > 60


def test_the_service_is_called_through_the_proxy(new_server, service):
    settings = {"embedding_url": "http://127.0.0.1:9/v1", "embedding_model": "small"}
    repo = Namespace(new_server(environment={"http_proxy": service.url, "no_proxy": ""}, **settings)).repo()
    offer(repo, "count lamps")
    assert tasks(repo.namespace) == ["count lamps"]
    assert service.received[0].path == "http://127.0.0.1:9/v1/embeddings"


def test_a_passing_failure_costs_no_part_of_a_text(repo, service):
    question, failures = "count the lamps on the wall " * 8, [1, 2, 3]

    def flaky(request):
        is_hit = failures and any("lamps" in text for text in request.json()["input"])
        return (500, {"error": f"oops {failures.pop()}"}) if is_hit else embeddings(request)

    service.answer = flaky
    offer(repo, question, "long")
    wait_until(lambda: search(repo.namespace, "wall").status_code == 200)
    assert len({text for text in embedded(service) if "lamps" in text}) == 1


@pytest.mark.parametrize("child", ["model_process", "recall_process"])
def test_a_search_follows_the_death_of_a_child_process(new_server, child):
    repo = Namespace(new_server()).repo()
    offer(repo, "count lamps")
    [model] = (
        each
        for each in psutil.Process(repo.server.process.pid).children()
        if child in " ".join(each.cmdline())
    )
    model.kill()
    assert tasks(repo.namespace, "count all lamps") == ["count lamps"]


def test_a_question_is_embedded_once_for_its_search_and_its_offer(repo, service):
    offer(repo, "count lamps")
    assert tasks(repo.namespace, "paint the wall") == ["count lamps"]
    offer(repo, "paint the wall")
    assert tasks(repo.namespace, "paint the wall")[0] == "paint the wall"
    assert embedded(service).count("paint the wall") == 1


def test_under_load_each_search_sees_every_offer_and_verdict_before_it(repo):
    def work(agent):
        own = repo.namespace.repo(f"agent-{agent}")
        for number in range(6):
            question = f"count the {'abcdef'[number] * 3} lamps of {'uvwxyz'[agent] * 4}"
            # With one author, every example has the same confidence, so none displaces another.
            offer(own, question, model="shared")
            assert question in tasks(repo.namespace, question)
            result(own.request("PUT", "/runs/HEAD/verdict", json={"verdict": "wrong"}))
            assert question not in tasks(repo.namespace, question)

    with ThreadPoolExecutor(6) as agents:
        list(agents.map(work, range(6)))
