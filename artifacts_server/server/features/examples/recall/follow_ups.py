"""Reading a question such as "and the blue ones?" together with the one that it follows."""

import re
from collections.abc import Sequence

from artifacts_server.server.features.examples.recall import masking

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
