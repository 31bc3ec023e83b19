"""Taking out the instructions that many questions share, so that only their tasks are compared."""

import re
from collections.abc import Mapping, Set
from typing import NamedTuple

SHORTEST_PREAMBLE = 300

_SENTENCE = re.compile(r"(?s).{1,240}?(?:[.?!:](?=\s)|[\n。？！]|$)|.{1,240}")
_DIGITS = re.compile(r"\d+")


class Tasks(NamedTuple):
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
    return Tasks(task(asked), {name: own for name, text in stored.items() if (own := task(split[text]))})


def _sentences(text: str) -> dict[str, str]:
    """Gives them by a key that ignores numbers, since instructions often hold the day's date."""
    return {_DIGITS.sub("0", each).strip(): each for each in _SENTENCE.findall(text)}


def _is_long(sentences: Set[str]) -> bool:
    return sum(map(len, sentences)) >= SHORTEST_PREAMBLE
