"""Removing the differences between texts that a person would not type: case, width, ligatures and accents."""

import unicodedata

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
