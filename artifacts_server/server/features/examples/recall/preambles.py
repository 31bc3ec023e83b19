"""Taking out the instructions that many questions share, so that only their tasks are compared."""

import re
from collections.abc import Mapping, Sequence, Set
from itertools import takewhile
from typing import NamedTuple

SHORTEST_PREAMBLE = 300

_SENTENCE = re.compile(r"(?s).{1,240}?(?:[.?!:](?=\s)|[\n。？！]|$)|.{1,240}")
# A few shared words, such as "How many", belong to the tasks.
_TEMPLATE_START = re.compile(r"(?s).*[\":>\n]\s*(?=.{0,40}$)|.{40,}\s")
_TEMPLATE_END = re.compile(r"(?s)[\"<\n].*|\s.{40,}")
_DIGITS = re.compile(r"\d+")


class Tasks(NamedTuple):
    """The asked question and the stored ones, by example id, without their shared instructions."""

    asked: str
    stored: dict[str, str]


def without_preamble(question: str, stored: Mapping[str, str]) -> Tasks | None:
    """Removes the sentences that the question shares with all of the stored ones that share many with it."""
    asked = _sentences(question)
    split = {text: _sentences(text) for text in {*stored.values()}}
    shared = [both for each in split.values() if _is_long(both := asked.keys() & each.keys())]
    if not shared or not _is_long(preamble := set.intersection(*shared)):
        return None

    def task(sentences: Mapping[str, str]) -> str:
        return "".join(text for key, text in sentences.items() if key not in preamble).strip()

    # Two long questions may also be one question with different instructions.
    if not task(asked) or (len(shared) == 1 and "?" not in task(asked) and "?" in question):
        return None
    tasks = {name: own for name, text in stored.items() if (own := task(split[text]))}
    sharing = [own for name, own in tasks.items() if preamble <= split[stored[name]].keys()]
    before, after = _shared_ends([task(asked), *sharing]) if sharing else ("", "")
    trimmed = {name: own.removeprefix(before).removesuffix(after) for name, own in tasks.items()}
    return Tasks(task(asked).removeprefix(before).removesuffix(after), trimmed)


def _shared_ends(tasks: Sequence[str]) -> tuple[str, str]:
    """Finds what is left of a template around the tasks, such as a label, quotes, or part of a sentence."""
    start = _common_start(tasks)
    end = _common_start([task[len(start) :][::-1] for task in tasks])[::-1]
    if not all(len(task) > len(start) + len(end) for task in tasks):
        return "", ""
    before, after = _TEMPLATE_START.match(start), _TEMPLATE_END.search(end)
    return before[0] if before else "", after[0] if after else ""


def _sentences(text: str) -> dict[str, str]:
    """Splits a text into sentences, by a key that ignores numbers: instructions often hold the date."""
    return {_DIGITS.sub("0", each).strip(): each for each in _SENTENCE.findall(text)}


def _is_long(sentences: Set[str]) -> bool:
    return sum(map(len, sentences)) >= SHORTEST_PREAMBLE


def _common_start(texts: Sequence[str]) -> str:
    return "".join(
        column[0] for column in takewhile(lambda column: len({*column}) == 1, zip(*texts, strict=False))
    )
