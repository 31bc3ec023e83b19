"""Removing the differences between texts that a person would not type: case, width, ligatures and accents."""

import unicodedata
from collections.abc import Sequence

import regex

# These scripts put no space between a word and its neighbours or particles.
_SCRIPTS = "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan Arabic Hebrew"
UNSPACED = "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS.split())
# Accents, the vowel points of Hebrew and Arabic, and what cannot be seen.
_IGNORED = regex.compile(
    r"(?V1)[\u0300-\u036f\u0640\u064b-\u065f\u0670\ufe00-\ufe0f[\p{Cf}--\u200b][\p{Mn}&&\p{Hebrew}]]"
)
_BARE_LETTERS = str.maketrans({"\u0131": "i", "\xf8": "o", "\u0142": "l", "\u0111": "d"})


def decomposed(text: str) -> str:
    """Folds each character on its own, so that the result can be traced back to its source."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_BARE_LETTERS)


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", decomposed(text))


_GERMAN = frozenset(
    "der das dem den ein eine einen und ist sind haben wie viele welche wer von für mit nicht im zum zur "
    "bitte alle gibt wurde wurden ich auf anzeigen".split()
)
_GERMAN_OPENERS = frozenset("wie welche welcher wer wann wo zeige zeig bitte gibt".split())
_GERMAN_NOUN = regex.compile(r"\p{Lu}\w{4,}(?:ung|keit|heit|schaft)(?:en)?")


def capitals_mark_names(words: Sequence[str]) -> bool:
    """Says whether a capital letter marks a name here. In German, Title Case and CAPITALS it does not."""
    german = sum(word in _GERMAN or bool(_GERMAN_NOUN.fullmatch(word)) for word in words)
    german += bool(words) and words[0].lower() in _GERMAN_OPENERS
    if german >= (1 if len(words) < 5 else max(2, len(words) // 10)):
        return False
    cased = [word for word in words if word.lower() != word.upper()]
    return len(cased) < len(words) or len(words) < 3 or sum(map(str.islower, words)) * 5 >= len(words)
