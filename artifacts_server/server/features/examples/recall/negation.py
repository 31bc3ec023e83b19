"""Finding what a question negates. An embedding hardly tells "shipped" from "not shipped"."""

import re
from itertools import islice

from artifacts_server.server.features.examples.recall import masking

ANY = "¬"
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


def negated(question: str) -> set[str]:
    """Gives each negated word, and its stem."""
    words, found = masking.words(question), set()
    for place, word in enumerate(words):
        if word in _BEFORE and (word != "t" or words[place - 1].endswith("n")):
            following = (each for each in words[place + 1 : place + 5] if each not in _BETWEEN)
            found |= {ANY, *islice(following, 1)}
        elif (prefixed := _PREFIXED.fullmatch(word)) and not _NOT_PREFIXED.match(word):
            found |= {ANY, prefixed[1] or prefixed[2]}
        elif word in _OPPOSITES and _OPPOSITES[word] not in words:
            found.add(_OPPOSITES[word])
    found |= {ANY} if _AFTER.search(question) else set()
    return found | {*masking.stems([*found])}
