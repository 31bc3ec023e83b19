"""Reading a question into what a search compares: in its conversation, and with what it negates."""

import re
import zlib
from collections.abc import Sequence, Set
from itertools import islice
from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall import masking
from artifacts_server.server.features.examples.recall.overlap import TERM
from artifacts_server.server.features.examples.sql.example_features import Features

ANY_NEGATION = "¬"
"""Stands for a negation as such, whatever it is about."""

_BEFORE = frozenset(
    "not no never without non t cannot except excluding neither nor none nobody nicht kein keine "
    "keinen keiner "
    "nie ohne pas jamais sans aucun aucune nunca sin não nao sem senza niet geen zonder не без нет ни "
    "不 没 未 无 無 非 안 못 ไ".split()
)
_AFTER = re.compile(r"ない|ません|なかっ|않|없|못하|değil")
_BETWEEN = frozenset(
    "a an the any be been being yet have has had do get got to in on at of for from by with their "
    "his her its "
    "ever already currently even se han ha sido été encore noch mehr 有 被".split()
)
_PREFIXED = re.compile(
    r"(?:un|non)([a-z]{4,})|(?:in|im|dis)(active|valid|complete|correct|eligible|possible)"
)
_NOT_PREFIXED = re.compile(r"under|uni|until|unless")
# Each second word counts as the negation of the first.
_OPPOSITES = dict(
    pair.split("/")[::-1]
    for pair in (
        "most/least most/fewest more/less more/fewer highest/lowest higher/lower largest/smallest "
        "maximum/minimum max/min best/worst above/below over/under after/before latest/earliest "
        "newest/oldest "
        "longest/shortest ascending/descending increase/decrease enable/disable enabled/disabled open/closed "
        "newer/older include/exclude on/off first/last cheapest/priciest top/bottom add/remove start/stop"
    ).split()
)


def negated_words(question: str) -> set[str]:
    """Gives each negated word, and its stem."""
    words, found = masking.words(question), set()
    for place, word in enumerate(words):
        if word in _BEFORE and (word != "t" or words[place - 1].endswith("n")):
            following = (each for each in words[place + 1 : place + 5] if each not in _BETWEEN)
            found |= {ANY_NEGATION, *islice(following, 1)}
        elif (prefixed := _PREFIXED.fullmatch(word)) and not _NOT_PREFIXED.match(word):
            found |= {ANY_NEGATION, prefixed[1] or prefixed[2]}
        elif word in _OPPOSITES and _OPPOSITES[word] not in words:
            found.add(_OPPOSITES[word])
    found |= {ANY_NEGATION} if _AFTER.search(question) else set()
    return found | {*masking.stems([*found])}


SHORT_WORDS, PRONOUN_WORDS, LONGEST_WORDS = 3, 6, 14

_OPENERS = frozenset(
    "and but or now then only just also ok okay same again instead without excluding including und aber nur "
    "jetzt et mais y pero e en а и теперь 那 再 で そ じ 그럼 그리고 그러면".split()
)
_POINTERS = frozenset(
    "those these them ones same instead too else again "
    "davon dasselbe ceux celles celui esos esas ellos них их".split()
)
_PRONOUNS = frozenset("it its they their he she him his her".split())
_STANDING_ALONE = frozenset("list show count get find give display create add delete check who what".split())
_FILLERS = frozenset("what how about the of for do that this please are is a 呢".split())
_SAYING_NOTHING = _OPENERS | _POINTERS | _PRONOUNS | _FILLERS
_OPENING = re.compile(r"(?i)\W*(?:what|how) about\b|.*\b(?:that|this|one|then)\W*$|.*呢\W*$")


def in_context(question: str, earlier: Sequence[str]) -> str:
    """Gives a question that stands alone as it is. A follow-up adds its own words to the one before."""
    if not earlier or not _is_follow_up(question):
        return question
    own = [word for word in question.split() if not {*masking.words(word)} <= _SAYING_NOTHING]
    before = in_context(earlier[-1], earlier[:-1]).rstrip("?!.？。 \n")
    return " ".join([before, *own])


def _is_follow_up(question: str) -> bool:
    words = masking.words(question[:1000])
    if not words or len(words) > LONGEST_WORDS:
        return not words
    if len(words) <= SHORT_WORDS and words[0] not in _STANDING_ALONE:
        return True
    # A pronoun may point at the question's own subject, as in "suppliers and their addresses".
    has_pronoun = len(words) <= PRONOUN_WORDS and not _PRONOUNS.isdisjoint(words) and "and" not in words
    is_pointing = has_pronoun or not _POINTERS.isdisjoint(words) or bool(_OPENING.match(question[:1000]))
    return words[0] in _OPENERS or is_pointing


class ReadQuestion(NamedTuple):
    shape: str
    features: Features
    """The question's own features, without those that come from a program."""


def read(question: str, earlier: Sequence[str] = ()) -> ReadQuestion:
    """Reads a question, in the context of the earlier ones, into its shape and its features."""
    shape, literals = masking.mask(text := in_context(question, earlier))
    terms, negated = hashed(masking.terms(shape)), hashed(negated_words(text))
    return ReadQuestion(shape, Features(terms, hashed(literals), negated=negated))


def hashed(terms: Set[str]) -> bytes:
    """Packs terms as their sorted 32-bit hashes."""
    return bytes(np.array(sorted({zlib.crc32(term.encode(errors="replace")) for term in terms}), TERM))
