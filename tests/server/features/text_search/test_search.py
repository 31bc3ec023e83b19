"""Search finds a word wherever a person would see it in the run."""

import json
import random

import pytest

from artifacts_server.server.features.text_search.search_terms import MAX_TERMS
from tests.support.server import notes, result

FOUND = [
    ("仓库里还有红色的灯", ["红色", "灯", "还有红色的", "仓库 灯"], ["色红", "蓝色", "红灯"]),
    ("東京タワーの天気はsunnyです", ["天気", "タワー", "ﾀﾜｰ", "sunny", "天気はsunny"], ["京都"]),
    ("โคมไฟสีแดงในคลัง", ["สีแดง", "คลัง"], ["สีดำ"]),
    ("서울에서 만나요", ["서울"], ["부산"]),
    ("गोदाम में लाल बत्ती", ["लाल", "बत्ती"], ["लल", "नीला"]),
    ("قرأت الكِتَاب اليوم", ["كتاب"], ["مكتب"]),
    ("Привет, МИР; ΟΔΟΣ Straße İstanbul Łódź", ["мир", "οδός", "strasse", "istanbul", "lodz"], ["при"]),
    (
        "Zu\u0308rich oﬃce \uff21\uff22\uff23\uff11\uff12 soft\xadware 🔥hot",
        ["zürich", "office", "abc12", "software", "🔥", "hot"],
        ["🧊"],
    ),
    (
        json.dumps({"city": "Zürich", "text": "one\ntwo", "灯": "红色"}),
        ["Zürich", "zurich", "two", "红色"],
        ["bern"],
    ),
    (json.dumps(json.dumps({"city": "Malmö\tnorth"})), ["malmö", "north"], ["south"]),
    (
        "\x1b[31mFAILED\x1b[0m test\x1b[1mbold\x1b[m \x1b[32mgre\x1b[men",
        ["failed", "bold", "green"],
        ["passed"],
    ),
    (
        repr("Genève".encode()) + " Z%C3%BCrich%20west Besan&ccedil;on",
        ["genève", "zürich", "west", "besançon"],
        [],
    ),
    ("C:\\new\\table\\users and a line\nover", ["new", "table", "users", "over"], ["nover"]),
    ("fetchInvoices(order_items) raised KeyError", ["invoice", "fetchinvoices", "items", "key"], ["voice"]),
    (
        "lamps.get on 2026-01-02, counting",
        ["lamps.get", "2026-01-02", "counted"],
        ["get.lamps", "2026-02-01", "amp"],
    ),
    (
        "parseJSON(userID) Z\\303\\274rich \x9b32mgreen &amp;eacute;t&amp;eacute;",
        ["json", "user", "zürich", "green", "été"],
        [],
    ),
    ("x" * 5000 + " tail", ["x" * 1000, "tail"], ["xxx"]),
]


def ids(place, words):
    return [run["execution_id"] for run in result(place.get("/runs", search=words))]


@pytest.mark.parametrize(("text", "found", "not_found"), FOUND, ids=range(len(FOUND)))
def test_a_word_is_found_in_any_part_of_a_run(repo, text, found, not_found):
    places = {
        "result": {"result": {"rows": [text]}},
        "call": {"log": [{"connector": "c", "result": text}]},
        "logs": {"logs": [text]},
        "code": {"code": f"1\n{text}"},
    }
    for name, fields in places.items():
        repo.record(id=name, **fields)
    assert {words: sorted(ids(repo, words)) for words in found} == dict.fromkeys(found, sorted(places))
    assert [words for words in not_found if ids(repo, words)] == []


def test_a_call_is_found_by_the_name_that_its_page_shows(repo):
    repo.record(id="call", log=[{"connector": "shop", "method": "refund", "requiresApproval": False}])
    assert (ids(repo, "shop.refund"), ids(repo, "approval")) == (["call"], [])


def test_a_word_is_found_at_the_end_of_a_large_run(repo):
    rows = [f"row {number % 5000} of the ledger" for number in range(60_000)]
    repo.record(id="large", result=[*rows, "zebra"], log=[{"result": "红" * 200_000 + "斑马"}])
    reply = repo.get("/runs", search="zebra 斑马")
    assert (len(result(reply)), notes(reply)) == (1, [])


def test_a_reply_says_when_a_run_was_too_large_to_index_whole(namespace):
    chance, repo, other = random.Random(0), namespace.repo(), namespace.repo("other")
    noise = " ".join(chance.randbytes(5).hex() for _ in range(MAX_TERMS + 20_000))
    sha = repo.record(id="vast", intent="Dump it", result=f"{noise} zebra")
    other.record()
    for place in (repo, namespace):
        assert (
            f"too large to be searched whole, such as agent@{sha[:12]}"
            in notes(place.get("/runs", search="zebra"))[0]
        )
    assert ids(repo, "dump") == ["vast"]
    assert (
        notes(other.get("/runs", search="zebra"))
        == notes(namespace.get("/runs", other.mint(), search="zebra"))
        == []
    )
    assert "no letter or digit" in notes(repo.get("/runs", search="***"))[0]


def test_text_in_tagged_bytes_is_found(repo):
    repo.record(id="bytes", result={"__codemode_binary_v1__": "Uint8Array", "data": "emVicmEgY3Jvc3Npbmc="})
    assert ids(repo, "zebra") == ["bytes"]
