"""Finding people's names in running text: by lists of names, by capitals, and by the words around them."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import dropwhile, islice, pairwise, product

import regex

from artifacts_server.common.readings import capitals_mark_names, folded
from artifacts_server.server.features.examples.hiding import word_lists

_WORD = r"\p{L}[\p{L}\p{M}]*+(?:[-'’](?!s\b)\p{L}[\p{L}\p{M}]*+)*+"
_PARTICLES = "de|del|della|di|da|das|dos|du|van|von|der|den|ten|ter|la|le|bin|ibn|al|el"
_CAPITALISED = rf"(?:\p{{Lu}}\.|(?:[dl]'|al-|el-)?(?=\p{{Lu}})(?!I\b){_WORD})(?![\d_=])"
_RUN = regex.compile(
    rf"(?<![\p{{Cased}}\d_]){_CAPITALISED}(?: (?:(?:{_PARTICLES}) ){{0,2}}{_CAPITALISED}){{0,7}}"
)
_WORDS = regex.compile(_WORD)
_TITLES = frozenset(
    "mr mrs ms miss mx dr prof professor herr herrn frau m mme mlle monsieur madame sr sra srta senor senora "
    "sig signor signora pan pani".split()
)
_ROLES = frozenset(
    "customer client patient user employee student colleague guest passenger named called dear hi hello "
    "wife husband daughter son mother father sister brother friend boss "
    "kunde kunden kundin cliente клиент клиента".split()
)
_BEFORE_A_NAME = frozenset(
    "from to with for by about ask tell email mail call assign invite notify and".split()
)
_BEFORE_A_GERMAN_NAME = ("von", "fur")
_CALENDAR = frozenset(
    "january february march april may june july august september october november december jan feb mar apr "
    "jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday sunday mon tue wed "
    "thu fri sat sun spring summer fall autumn winter januar februar marz mai juni juli oktober "
    "dezember".split()
)
_IDEOGRAPHS = regex.compile(
    r"[\p{Han}\p{Hangul}\p{Katakana}\p{Hiragana}]++(?: [\p{Han}\p{Katakana}\p{Hiragana}]++)*+"
)
_HONOURED = regex.compile(
    r"(?:\p{Han}{2,4}|\p{Katakana}[\p{Katakana}・ー]++)(?=さん|様|さま|氏)"
    r"|\p{Han}{1,3}?(?=先生|女士|小姐)|\p{Hangul}{3}(?= ?[씨님])"
)
_UNCASED = regex.compile(r"\p{Lo}[\p{Lo}\p{M}'’-]*+")
_LONGEST_NAME = 8
"""The most words in a name. Arabic names can have this many."""
_OPENS_A_SENTENCE = re.compile(r"(?:^|[.?!:\n¿¡#/*])[\s\"'(]*$")
_ENGLISH_ENDING = re.compile(r"...(?:ing|tion|sion|ment|ics|ology|ity|ure|ive|ical|ional|ness|ware|ter)s?$")
_FAMILY_NAME_FIRST = regex.compile(r"\b(\p{Lu}\p{Ll}++), (\p{Lu}\p{Ll}++)\b")
_MODEL_NUMBER = re.compile(r" [A-Z]+\d")
_POSSESSIVE = re.compile(r"['’]s\b")
_BEFORE_A_PERSON = re.compile(
    r"(?i)\b(?:my name is|I am|I['’]m|this is|ask|tell|remind|invite|notify|thank|thanks,|regards,|cheers,"
    r"|(?:send|forward|reply|(?:re)?assign)\b[^.?!]{0,60} to)\s+$"
)
_PRONOUN = re.compile(r"(?i)\b(?:he|she|him|his|her)\b")
_HANDLE = re.compile(r"(?<![^\s(])@([^\W\d]\w{2,40}+)(?![./(]\w)")


def is_uncased(text: str) -> bool:
    """Says whether a text is in a script that has no capitals."""
    return bool(_UNCASED.fullmatch(text.replace(" ", "")))


def looks_english(word: str) -> bool:
    """Says whether a folded word is an ordinary one, by the lists or by its ending."""
    lists = word_lists.load()
    is_listed = word in lists.common or word.removesuffix("s") in lists.common or word in _CALENDAR
    return is_listed or (bool(_ENGLISH_ENDING.search(word)) and not lists.is_name(word))


def is_known(text: str) -> bool:
    """Says whether a whole text is a listed given name, or begins or ends a longer name with one."""
    lists, words = word_lists.load(), folded(text).replace(",", " ").split()
    if is_uncased(text):
        return folded(text) in lists.given_names or any(_without_capitals(text))
    return 0 < len(words) < 6 and (_is_full_name(words) or (len(words) == 1 and _is_given_name(words[0])))


def is_joined_name(key: str) -> bool:
    """Says whether a key is a given and a family name, as "john_smith" is and "max_price" is not."""
    given, *rest = re.split("[_.-]", folded(key))
    return len(rest) == 1 and _is_given_name(given) and rest[0] in word_lists.load().family_names


def _is_given_name(word: str) -> bool:
    lists = word_lists.load()
    return len(word) > 2 and word in lists.given_names and word not in lists.common and word not in _CALENDAR


def _is_full_name(words: Sequence[str]) -> bool:
    """Takes two listed names in either order, or one given name that is no ordinary word."""
    lists = word_lists.load()
    if len(words) < 2 or " ".join(words) in lists.places:
        return False
    first, last = words[0].partition("-")[0], words[-1].rpartition("-")[2]
    is_listed = (first in lists.given_names and lists.is_name(last)) or (
        first in lists.family_names and _is_given_name(last)
    )
    return is_listed or (_is_given_name(first) and last not in lists.common)


def find(text: str, *, is_question: bool, things: Container[str]) -> Iterator[str]:
    """Yields the names in a text. `things` are the folded texts that the code shows to be about nobody.

    In a question, capitals alone make a name likely. Elsewhere a list must know it.
    """
    words = [*_WORDS.finditer(text)]
    trusts_capitals = is_question and capitals_mark_names([each[0] for each in words])
    for run in _RUN.finditer(text):
        if name := _capitalised(text, run, trusts_capitals, is_question, things):
            yield name
    lists = word_lists.load()
    for each in _FAMILY_NAME_FIRST.finditer(text):
        family, given = map(folded, each.groups())
        is_family_name = family in lists.family_names and not (
            looks_english(family) or family in lists.places
        )
        if is_family_name and family not in lists.given_names and _is_given_name(given):
            yield each[0]
    for handle in _HANDLE.findall(text) if is_question else ():
        if folded(handle) not in things and not looks_english(folded(handle)):
            yield handle
    yield from _in_lower_case(text, words, is_question, things)
    if not text.isascii():
        yield from _without_capitals(text)


def _capitalised(
    text: str, run: regex.Match[str], trusts_capitals: bool, is_question: bool, things: Container[str]
) -> str | None:
    """Picks the person's name out of a run of capitalised words, if it holds one."""
    lists, given = word_lists.load(), run[0].split(" ")
    if folded(run[0]) in lists.places or (
        folded(run[0]) in things and lists.common.issuperset(folded(run[0]).split())
    ):
        return None
    before = text[max(0, run.start() - 24) : run.start()]
    previous = folded(before.rstrip(". ").rpartition(" ")[2])
    is_announced = previous in _TITLES or _BEFORE_A_PERSON.search(before)
    opens = bool(_OPENS_A_SENTENCE.search(before)) and not is_announced
    # A title, a verb that opens the sentence or a German noun may stand before the name.
    while given and not _is_full_name(words := [folded(each) for each in given]):
        if previous in _BEFORE_A_GERMAN_NAME and len(words) == 2 and lists.common.isdisjoint(words):
            return " ".join(given)
        is_cue = words[0].rstrip(".") in _TITLES | _ROLES
        if (
            not (is_cue or ((opens or not trusts_capitals) and not _is_given_name(words[0])))
            or previous in _TITLES
        ):
            break
        given = [*dropwhile(str.islower, given[1:])]
        previous, opens = words[-len(given) - 1].rstrip("."), False
    if not given:
        return None
    name, words = " ".join(given), [folded(each) for each in given]
    if _is_full_name(words) and (folded(name) not in things or not lists.common.issuperset(words)):
        return name
    if previous in _TITLES and len(name) > 1:
        return name
    if (
        folded(name) in things
        or _CALENDAR.issuperset(words)
        or len(name) < 2
        or (name.isupper() and len(name) < 6)
    ):
        return None
    if _is_given_name(words[0]):
        return name if trusts_capitals else given[0]
    if not is_question or folded(name) in lists.places:
        return None
    is_a_field = lists.common.issuperset(words) and not lists.is_name(words[0])  # As in "Customer Name".
    if (previous in _ROLES and not is_a_field) or _POSSESSIVE.match(text, run.end()):
        return name
    is_a_product = _MODEL_NUMBER.match(text, run.end()) or all(word in things for word in words)
    if is_a_product or (
        len(words) > 1 and looks_english(words[-1]) and not any(map(lists.is_name, words[:-1]))
    ):
        return None
    is_likely = not all(map(looks_english, words)) and (
        len(words) > 1 or (name.istitle() and _is_about_a_person(text, run.end() - len(name), run.end()))
    )
    return name if trusts_capitals and (is_likely or lists.is_name(words[0]) or name[0] > "\u036f") else None


def _is_about_a_person(text: str, start: int, end: int) -> bool:
    """Says whether the words around a name that no list knows show it to be a person's."""
    return bool(
        _BEFORE_A_PERSON.search(text[max(0, start - 80) : start]) or _PRONOUN.search(text, end, end + 40)
    )


def _in_lower_case(
    text: str, words: Sequence[regex.Match[str]], is_question: bool, things: Container[str]
) -> Iterator[str]:
    lists, plain = word_lists.load(), ["", *(folded(each[0]) for each in words), ""]
    for place, word in enumerate(words):
        previous, own, following = plain[place : place + 3]
        if not word[0].islower() or not _is_given_name(own) or own in things:
            continue
        if following in lists.family_names and following not in lists.common and text[word.end()] == " ":
            yield text[word.start() : words[place + 1].end()]
        elif is_question and (
            previous in _BEFORE_A_NAME | _ROLES | _TITLES or _POSSESSIVE.match(text, word.end())
        ):
            yield word[0]


def _without_capitals(text: str) -> Iterator[str]:
    """Finds a given and a family name side by side, in scripts that join words or particles to them."""
    lists = word_lists.load()
    yield from (each for each in _HONOURED.findall(text) if len(each) > 1)
    for run in _IDEOGRAPHS.findall(text):
        for start, size in product(range(len(run)), (3, 2, 1)):
            if run[start : start + size] in lists.family_names:
                end = start + size + run.startswith(" ", start + size)
                ends = (end + more for more in (4, 3, 2, 1) if run[end : end + more] in lists.given_names)
                yield from (run[start:each] for each in islice(ends, 1))
    words = [*_UNCASED.finditer(text)]
    for place, (one, other) in enumerate(pairwise(words)):
        if text[one.end() : other.start()] == " " and not _IDEOGRAPHS.match(one[0]):
            # Thai runs on into a name and out of it. Hebrew and Arabic put one letter before it.
            most = 20 if "\u0e00" <= one[0][0] <= "\u0e7f" else 0
            two_words = text[words[max(0, place - 1)].start() : one.end()]
            firsts = [two_words, one[0], one[0][1:], *(one[0][-size:] for size in range(most, 2, -1))]
            lasts = [text[other.start() : each.end()] for each in words[place + 1 : place + _LONGEST_NAME]]
            lasts = [*reversed(lasts), *(other[0][:size] for size in range(most, 2, -1))]
            first = next(
                (each for each in firsts if len(each) > 1 and folded(each) in lists.given_names), None
            )
            if first and (last := next((each for each in lasts if lists.is_name(folded(each))), None)):
                yield f"{first} {last}"
