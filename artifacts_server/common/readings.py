"""A text as a person reads it: without its escapes, its colour codes, its case and its accents."""

import html
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import regex

# These scripts put no space between a word and its neighbours or particles.
_SCRIPTS = "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan Arabic Hebrew"
UNSPACED = "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS.split())
# Accents, the vowel points of Hebrew and Arabic, and what cannot be seen.
_IGNORED = regex.compile(
    r"(?V1)[\u0300-\u036f\u0640\u064b-\u065f\u0670\ufe00-\ufe0f[\p{Cf}--\u200b][\p{Mn}&&\p{Hebrew}]]"
)
_BARE_LETTERS = str.maketrans({"\u0131": "i", "\xf8": "o", "\u0142": "l", "\u0111": "d"})

_GERMAN = frozenset(
    "der das dem den ein eine einen und ist sind haben wie viele welche wer von für mit nicht im zum zur "
    "bitte alle gibt wurde wurden ich auf anzeigen".split()
)
_GERMAN_OPENERS = frozenset("wie welche welcher wer wann wo zeige zeig bitte gibt".split())
_GERMAN_NOUN = regex.compile(r"\p{Lu}\w{4,}(?:ung|keit|heit|schaft)(?:en)?")
_ESC = r"(?:\x1b|\\{1,16}+(?:u001[bB]|x1[bB]|0?33|e)|%1[bB]|\^\[|#033)"
_CSI = rf"(?:{_ESC}(?:\[|%5[bB])|\x9b|\\{{1,16}}+u009[bB])"
# Colours and other cursor codes; the choice of a character set, which ends `tput sgr0`; saving the cursor.
_COLOUR_CODE = rf"{_CSI}(?:[0-9;:?]|%3[bB]){{0,64}}+[A-Za-z]|{_ESC}\(B|\x1b[78]"
# Several backslashes are an escape inside another, as in JSON inside JSON.
_ESCAPE = (
    r"\\{1,16}+(?:u[dD][89abAB][0-9a-fA-F]{2}\\{1,16}+u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|u\{[0-9a-fA-F]{1,5}\}|x[0-7][0-9a-fA-F]|[nrtbfv0\"'/])"
    r"|(?:\\{1,16}+x[89a-fA-F][0-9a-fA-F]){1,64}+|(?:%(?:25)?[89a-fA-F][0-9a-fA-F]){1,72}+"
    r"|(?:\\{1,16}+[23][0-7]{2}){2,64}+"
    r"|%(?:25)?[0-7][0-9a-fA-F]|&(?:amp;)?(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,10});"
)
_WRAPPING = re.compile(rf"(?=[\x1b\x9b\\%^&#])(?:(?P<colour>{_COLOUR_CODE})|{_ESCAPE})")
# Every colour code has one of these.
COLOUR_SIGNS = ("\x1b", "\x9b", "u009b", "1b[", "1B[", "33[", "\\e[", "^[", "%1b", "%1B", "1b(")
_SIGNS = (*"\\%&\x1b\x9b^", "#033")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_HEX_BYTE = re.compile(r"(?:x|%(?:25)?)([0-9a-fA-F]{2})")


def decomposed(text: str) -> str:
    """Folds each character on its own, so that the result can be traced back to its source."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_BARE_LETTERS)


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", decomposed(text))


def capitals_mark_names(words: Sequence[str]) -> bool:
    """Says whether a capital letter marks a name here. In German, Title Case and CAPITALS it does not."""
    german = sum(word in _GERMAN or bool(_GERMAN_NOUN.fullmatch(word)) for word in words)
    german += bool(words) and words[0].lower() in _GERMAN_OPENERS
    if german >= (1 if len(words) < 5 else max(2, len(words) // 10)):
        return False
    cased = [word for word in words if word.lower() != word.upper()]
    return len(cased) < len(words) or len(words) < 3 or sum(map(str.islower, words)) * 5 >= len(words)


# Redaction and search both look at every reading, so that no wrapping hides a secret or a word from them.


class Reading:
    """A text with its escapes decoded and `colour` for each colour code, or with None as it stands."""

    def __init__(self, source: str, colour: str | None = None) -> None:
        self._source, self._colour = source, colour
        self.text = source if colour is None else _WRAPPING.sub(self._unwrapped, source)

    def _unwrapped(self, match: re.Match[str]) -> str:
        return (self._colour or "") if match["colour"] else _decoded(match[0])

    def in_source(self, start: int, end: int) -> tuple[int, int]:
        """Maps a part of this reading back to its place in the source."""
        if self._colour is None:
            return start, end
        return self._source_span(start)[0], self._source_span(end - 1)[1]

    def _source_span(self, position: int) -> tuple[int, int]:
        starts, ends, source_starts, source_ends = self._replaced
        if (last := bisect_right(starts, position) - 1) < 0:
            return position, position + 1
        if position < ends[last]:
            return source_starts[last], source_ends[last]
        return (found := source_ends[last] + position - ends[last]), found + 1

    @cached_property
    def _replaced(self) -> tuple["array[int]", ...]:
        """Where each escape starts and ends, here and in the source."""
        columns, shift = tuple(array("l") for _ in range(4)), 0
        for match in _WRAPPING.finditer(self._source):
            start = match.start() + shift
            end = start + len(self._unwrapped(match))
            for column, position in zip(columns, (start, end, *match.span()), strict=True):
                column.append(position)
            shift = end - match.end()
        return columns


def readings(text: str) -> Iterator[Reading]:
    """Yields a text as it stands, and then with its escapes decoded.

    A colour code may stand between two words or inside one, so it is read both as a space and as nothing.
    """
    yield Reading(text)
    if any(sign in text for sign in _SIGNS) and (spaced := Reading(text, " ")).text != text:
        yield spaced
        if any(sign in text for sign in COLOUR_SIGNS):
            yield Reading(text, "")


@lru_cache(4096)
def _decoded(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(html.unescape(escape))
    letter, digits = (body := escape.lstrip("\\"))[0], body[1:]
    if letter in "23":  # Git writes a path's bytes in octal.
        return bytes(int(each, 8) for each in body.split("\\") if each).decode("utf-8", "replace")
    if letter in "x%":
        data = bytes.fromhex("".join(_HEX_BYTE.findall(body)))
        # Python and JavaScript write é as \xe9, and bytes are written as UTF-8.
        return text if "\ufffd" not in (text := data.decode("utf-8", "replace")) else data.decode("latin-1")
    if letter not in "uU":
        return _LETTERS.get(letter, letter)
    if "\\" in digits:
        return bytes.fromhex(digits[:4] + digits[-4:]).decode("utf-16-be")
    return chr(int(digits.strip("{}"), 16))
