"""Splitting a question into its shape and its literals.

"Fees of Rafa_AI in March 2023?" and "Fees of Belles in May 2024?" want the same code, and both have the shape
"Fees of X in X 0?". Left in, the literals would pull a search towards other questions about Rafa_AI.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import Stemmer

from artifacts_server.common.readings import capitals_mark_names

# These scripts do not put spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}]"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+")
_QUOTED = (
    r"""(?<!\w)"[^"\n]{1,200}"|(?<!\w)'[^'\n]{1,200}'(?!\w)|`[^`\n]{1,200}`|\u201c[^\u201d\n]{1,200}\u201d"""
)
_COMPOUND = rf"{_LETTER}+(?:(?:[,:]\d|[-./@]{_LETTER}|://{_LETTER}){_LETTER}*)*"
_TOKEN = re.compile(rf"(?P<quoted>{_QUOTED})|(?P<word>{_COMPOUND})|(?P<stop>[.?!\n])")
_IDENTIFIER = re.compile(r"[\d_@/.]")
NAME, NUMBER = "X", "0"
STOP_WORDS = (
    "x 0 a an the and or but of in on at to for from by with as is are was were be been do does did have has "
    "had can could will would should i we you it they me my our their them this that these those there what "
    "which who when where how many much any all each please tell show give list also then"
).split()


class Masked(NamedTuple):
    shape: str
    literals: frozenset[str]


def mask(question: str) -> Masked:
    question = question.strip()
    tokens = list(_TOKEN.finditer(question))
    plain = [token[0] for token in tokens if token["word"] and token[0].isalpha()]
    capitals_count = capitals_mark_names(plain)
    pieces: list[str] = []
    literals: set[str] = set()
    position, opens_sentence, previous = 0, True, None
    for token in tokens:
        text, gap = token[0], question[position : token.start()]
        mark = None
        if token["quoted"] or (token["word"] and _is_literal(text, opens_sentence, capitals_count)):
            mark = NUMBER if text[0].isdigit() else NAME
            literals.update(words(text))
        if not (mark and mark == previous and gap.strip() in ("", ",")):  # A run of one kind is one literal.
            pieces += [gap, mark or text]
        position, opens_sentence, previous = token.end(), bool(token["stop"]), mark
    return Masked("".join(pieces) + question[position:], frozenset(literals))


def _is_literal(word: str, opens_sentence: bool, capitals_count: bool) -> bool:
    if _IDENTIFIER.search(word):
        return True
    capitalised = word[0].isupper() and not opens_sentence and word != "I"
    return capitals_count and (capitalised or word[1:] != word[1:].lower())


def terms(shape: str) -> frozenset[str]:
    """Gives the stems of its words, and each pair of neighbours so that their order counts."""
    own = stems(words(shape))
    return frozenset([*own, *map(" ".join, pairwise(["^", *own, "$"]))])


def stems(listed: list[str]) -> list[str]:
    found: list[str] = Stemmer.Stemmer("english", 0).stemWords(listed)  # Threads cannot share a stemmer.
    return found


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())
