"""What a scope learns from its programs, and the arithmetic beneath a search."""

import json
import math
import random
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest

from artifacts_server.client import examples_trailer, render_examples
from artifacts_server.server.features.examples.recall import programs
from artifacts_server.server.features.examples.recall.arrays import best_of_groups, highest
from artifacts_server.server.features.examples.recall.overlap import TERM, Overlaps
from artifacts_server.server.features.examples.recall.questions import read
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.sql.examples import UNJUDGED, Candidate
from artifacts_server.wire.examples import ScoredExample
from tests.benchmarks.example_quality import add_examples, precision
from tests.server.features.examples.test_examples import offer, search, tasks
from tests.server.features.examples.test_verdicts import FLOWING, judge
from tests.support import questions
from tests.support.server import Namespace, result, wait_until


def query(sql):
    return f"async () => await db.query({json.dumps(sql)})"


def agreement(first, second, language="js"):
    signatures = b"".join(programs.signature(code, language, question) for question, code in (first, second))
    return programs.agreement(np.frombuffer(signatures, programs.STORED_AS).reshape(2, -1))[0, 1]


@pytest.mark.parametrize(
    ("first", "second", "language"),
    [
        (("Red lamps?", 'count("red", 3)'), ("Blue lamps?", "count('blue', 0.5)"), "js"),
        (
            ("", "const rows = await a.b(); rows.map(r => r.id)"),
            ("", "const all = await a.b() // Fetch.\nall.map(x => x.id)"),
            "js",
        ),
        (
            ("", "n = len(rows(since='2023-01-05'))  # it's"),
            ("", 'total = len(rows(since="2024-12-31T10:00"))'),
            "python",
        ),
        (
            ("Who teaches EECS 280?", query('SELECT name FROM course WHERE dept = "EECS" AND number = 280')),
            (
                "Who has Modern Greek 101?",
                "async () => await db.query(`select name\n from course "
                "where dept = 'Modern Greek' and number = 101`)",
            ),
            "js",
        ),
        (("Of Ada", 'q("""where n like "%Ada%" """)'), ("Of Bob", "q('where n like \\'Bob%\\'')"), "python"),
    ],
)
def test_programs_that_differ_only_in_values_agree(first, second, language):
    assert agreement(first, second, language) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            query("SELECT name FROM course WHERE number = 280"),
            query("SELECT count(*) FROM section WHERE course = 280"),
        ),
        ('async () => help.open("card_arrival")', 'async () => help.open("card_linking")'),
        ("async () => lamps.list()", "async () => lamps.smash()"),
    ],
)
def test_other_programs_do_not(first, second):
    assert agreement(("Where is my card?", first), ("Where is my card?", second)) < 0.3


def test_any_text_has_a_signature():
    chance = random.Random(2)
    pieces = [*"\"'`\\/#*\n =>(.é\ud800", '"""', "/*", "const ", "x", "7"]
    texts = ["".join(chance.choices(pieces, k=chance.randint(0, 60))) for _ in range(500)]
    for text in [*texts, '"' * 100_001, "'\\" * 50_000, "/*" * 50_000, " " * 100_000, "a" * 100_000]:
        assert len(programs.signature(text, chance.choice(["js", "python"]), text[:9])) in (0, 128)


def test_overlaps_are_the_cosines_of_sets():
    chance, overlaps = random.Random(3), Overlaps()
    sets = [set(chance.sample([0, 1, 2, 3, 5, 8, 2**32 - 1], chance.randint(0, 5))) for _ in range(40)]
    packed = [bytes(np.array(sorted(each), TERM)) for each in sets]
    for start, end in [(0, 0), (0, 1), (1, 25), (25, 40)]:
        overlaps.extend(packed[start:end])
    expected = [[len(a & b) / math.sqrt(len(a) * len(b)) if a and b else a == b for b in sets] for a in sets]
    assert np.allclose([overlaps.with_each(each) for each in packed], expected)
    assert np.allclose(overlaps.among(np.arange(40)), expected)


def test_a_question_is_compared_before_its_features_are_stored():
    stored = read(FLOWING).features
    index = ScopeIndex()
    index.update([Candidate("old", "t", 1, UNJUDGED, *[None] * 5, FLOWING)], [1], np.ones((1, 1)))
    assert index.wording.with_each(stored.terms).tolist() == [1]


def test_picking_gives_what_sorting_would():
    chance = np.random.default_rng(4)
    for size, count in chance.integers((0, 1), (30, 12), (200, 2)):
        values, groups = chance.integers(0, 5, size).astype(np.float32), chance.integers(0, 8, size)
        order = sorted(range(size), key=lambda position: -values[position])
        assert highest(values, count).tolist() == order[:count]
        firsts = {}
        for position in order:
            firsts.setdefault(groups[position], position)
        assert best_of_groups(values, groups, count).tolist() == [*firsts.values()][:count]


def test_programs_teach_a_scope_and_do_no_harm_where_they_say_nothing(repo):
    rows, chance = questions.generate("operations"), random.Random(5)
    kinds = sorted({row["template"] for row in rows})

    def measured(scope, program):
        add_examples(repo, scope, [row | {"code": program(row)} for row in rows])
        found = {
            row["task"]: tasks(repo.namespace, row["question"], scope=scope, exclude_task=row["task"])
            for row in rows
        }
        return precision(rows, rows, lambda row: found[row["task"]]).of_all

    def of_kind(kind):
        return query(f"SELECT * FROM table_{kinds.index(kind)} WHERE id = {chance.randrange(999)}")

    # Floors under the figures in docs/performance.md.
    assert (unaided := measured("same", lambda _: "1")) >= 0.85
    assert measured("telling", lambda row: of_kind(row["template"])) >= 0.93
    assert measured("shuffled", lambda _: of_kind(chance.choice(kinds))) >= unaided - 0.02


def test_a_prompt_leaves_out_the_unrelated_and_says_what_is_verified(repo):
    def prompt(question):
        found = [ScoredExample.model_validate(each) for each in result(search(repo.namespace, question))]
        assert len(found) == 3
        return render_examples(found), examples_trailer(found)["Codemode-Examples"]

    first, second = (offer(repo, question) for question in (FLOWING, "How many red lamps are flowing?"))
    offer(repo, "Send the invoice to Belles")
    for question in ("What is the capital of France?", "How many orders are late?", "Write a haiku", "???"):
        assert prompt(question) == ("", "")
    text, cited = prompt("Count the lamps that flow")
    assert text.startswith("## Unverified") and text.count("### ") == 2 == cited.count("@")
    judge(repo, second["sha"], "right")
    text, _ = prompt("How many blue lamps are flowing?")
    assert f"### Verified example 1 ({repo.name}@{second['sha'][:12]})" in text
    assert f"### Unverified example 2 ({repo.name}@{first['sha'][:12]})" in text


@pytest.mark.one_machine
def test_examples_of_an_earlier_release_get_their_features_after_the_start(new_server):
    server = new_server()
    repo, rows = Namespace(server).repo(), questions.generate("operations")
    add_examples(
        repo, "lamps", [row | {"code": f"api.m{zlib.crc32(row['template'].encode())}()"} for row in rows]
    )

    def answers():
        found = [
            result(search(repo.namespace, row["question"], exclude_task=row["task"])) for row in rows[::10]
        ]
        return [[(each["id"], each["score"]) for each in ranked] for ranked in found]

    before = answers()
    server.stop()
    with (
        closing(sqlite3.connect(server.data / ".state/catalog.sqlite")) as db,
        db,
    ):  # As the migration leaves them.
        db.execute("UPDATE example_features SET terms = NULL, literals = NULL, program = NULL, tools = NULL")
        db.execute("DELETE FROM example_texts")
    server.start()
    wait_until(lambda: answers() == before)
