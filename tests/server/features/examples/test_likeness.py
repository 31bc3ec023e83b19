"""Similar is not the same, and a score depends only on what the scope holds now."""

import pytest

from artifacts_server.server.features.examples.recall import masking
from artifacts_server.wire.vocabulary import RELATED_SCORE
from tests.benchmarks.example_quality import add_examples
from tests.server.features.examples.test_examples import offer, search, tasks
from tests.support import questions
from tests.support.server import Namespace, result

STOCK, RETURNS = "How many red lamps are in stock?", "Which customers returned a red lamp last week?"
RULES = (
    " ".join(
        f"Rule {letter}: be polite, cite the {letter} policy, and never guess."
        for letter in "abcdefghijklmnopqrstuvwxyz"
    )
    * 2
)


def scores(namespace, question, **fields):
    return {each["task"]: each["score"] for each in result(search(namespace, question, **fields))}


@pytest.mark.parametrize(
    ("question", "plain", "negated"),
    [
        ("Which orders from {} are {}?", "shipped", "not shipped"),
        ("Which orders from {} are {}?", "shipped", "NOT shipped"),
        ("Which invoices from {} {} been paid?", "have", "haven't"),
        ("List the {1} invoices from {0}", "paid", "unpaid"),
        ("Show the customers in {} {} a phone number", "with", "without"),
        ("Which shop in {} has the {} sales?", "highest", "lowest"),
    ],
)
def test_an_opposite_is_not_the_same_question(repo, question, plain, negated):
    offer(repo, question.format("Lyon", plain), "plain")
    offer(repo, question.format("Turin", negated), "negated")
    for city, word, right, wrong in [
        ("Lyon", negated, "negated", "plain"),
        ("Turin", plain, "plain", "negated"),
    ]:
        found = scores(repo.namespace, question.format(city, word))
        assert found[right] > found[wrong] and found[wrong] < 0.8


@pytest.mark.parametrize(
    "layout",
    [
        RULES + "\n\nTask: {}",
        "{} " + RULES,
        RULES.replace(".", "") + " {}",
        '{{"rules": "' + RULES + '", "task": "{}"}}',
    ],
)
def test_shared_instructions_change_nothing(repo, layout):
    for task, question in {"stock": STOCK, "returns": RETURNS, "weather": "Will it rain in Oslo?"}.items():
        offer(repo, layout.format(question), task)
    for question, task in [
        ("How many blue lamps are in stock?", "stock"),
        ("Will it rain in Rome?", "weather"),
    ]:
        found = scores(repo.namespace, layout.format(question))
        assert next(iter(found)) == task and found[task] > 0.6
    assert tasks(repo.namespace, layout.format("Give me a recipe for soup"), min_score=RELATED_SCORE) == []


@pytest.mark.parametrize(
    ("stored", "alike", "unrelated"),
    [
        (
            "Сколько красных ламп есть на складе?",
            "Сколько синих ламп на складе?",
            "Как приготовить грибной суп?",
        ),
        (
            "재고에 빨간 램프가 몇 개 있습니까?",
            "재고에 파란 램프가 몇 개 있습니까?",
            "버섯 수프 만드는 법을 알려주세요",
        ),
        ("มีโคมไฟสีแดงกี่อันในสต็อก", "มีโคมไฟสีฟ้ากี่อันในสต็อก", "ขอสูตรทำซุปเห็ดหน่อย"),
        ("库存中有多少红色的灯？", "库存中有多少蓝色的灯？", "蘑菇汤的做法是什么？"),
        (
            "在庫に赤いランプはいくつありますか",
            "在庫に青いランプはいくつありますか",
            "きのこスープの作り方を教えてください",
        ),
        (
            "كم عدد المصابيح الحمراء في المخزون؟",
            "كم عدد المصابيح الزرقاء في المخزون؟",
            "ما هي وصفة حساء الفطر؟",
        ),
        (
            "Montako punaista lamppua on varastossa?",
            "Montako sinistä lamppua on varastossa?",
            "Miten sienikeittoa valmistetaan?",
        ),
        (
            "Wie viele Lampen sind im Lager?",
            "Wie viele rote Lampen sind im Lager?",
            "Wie koche ich eine Suppe?",
        ),
    ],
)
def test_a_language_that_the_model_lacks_is_compared_by_its_spelling(repo, stored, alike, unrelated):
    offer(repo, stored, "t")
    assert scores(repo.namespace, alike)["t"] > 0.5
    assert scores(repo.namespace, unrelated)["t"] < RELATED_SCORE


@pytest.mark.parametrize(
    "question", ["Wie viele Lampen sind im Lager?", "Offene Rechnungen anzeigen", "库存中有多少灯？"]
)
def test_nouns_are_not_masked(question):
    assert masking.mask(question).shape == question


def test_a_follow_up_is_read_with_its_conversation(repo):
    asked = "and the blue ones?"
    for task, earlier in {"stock": STOCK, "returns": RETURNS}.items():
        result(
            repo.post_run(example={"scope": "lamps", "task": task, "question": asked, "earlier": [earlier]})
        )
    assert tasks(repo.namespace, asked, earlier=["Hello", STOCK], min_score=0.7) == ["stock"]
    assert tasks(repo.namespace, "what about green?", earlier=[RETURNS], min_score=0.7) == ["returns"]
    assert tasks(repo.namespace, asked, earlier=["Which trains go to Oslo?"], min_score=RELATED_SCORE) == []
    for alone in (STOCK, "List all lamps", "Show suppliers and their lamps"):
        assert scores(repo.namespace, alone, earlier=["Which trains go to Oslo?"]) == scores(
            repo.namespace, alone
        )


def test_a_question_with_two_parts_gets_both_programs(repo):
    for color in ("red", "blue", "green", "amber", "white"):
        offer(
            repo, f"How many {color} lamps are in stock?", color, code=f"async () => lamps.count('{color}')"
        )
    offer(repo, "What is the price of a bulb?", "price", code="async () => shop.price({ item: 'bulb' })")
    assert "price" in tasks(repo.namespace, "How many pink lamps are in stock, and what is their price?")
    assert "price" not in tasks(repo.namespace, "How many pink lamps are in stock?")


@pytest.mark.parametrize("passing", [2, 64])
def test_scores_forget_deleted_examples(new_server, passing):
    namespace = Namespace(new_server())
    add_examples(namespace.repo("stays"), "lamps", questions.generate("shop")[::5])
    before = scores(namespace, STOCK, k=20)
    add_examples(namespace.repo("goes"), "lamps", questions.generate("operations")[:passing])
    assert scores(namespace, STOCK, k=20) != before
    result(namespace.repo("goes").request("DELETE"))
    assert scores(namespace, STOCK, k=20) == pytest.approx(before, abs=2e-5)
