"""Telling whether two programs are the same but for their values, their comments and their variables' names.

A signature is a MinHash of a program's token triples. Two signatures agree about as far as their triples do.
"""

import re
import zlib
from collections.abc import Iterator, Set

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall import masking
from artifacts_server.server.features.examples.recall.arrays import Rows
from artifacts_server.wire.runs import Language

COMPARED_CHARACTERS = 6000
HASHES = 64
STORED_AS = np.dtype("<u2")
# Programs of one scope share much boilerplate, so only a close match counts.
SHARPNESS = 4
CONSISTENT_AT_FIRST = 5

Signatures = NDArray[np.uint16]

_QUOTES = ('"' * 3, "'" * 3, '"', "'", "`")
_STRING = "|".join(
    rf"{quote}(?:(?!{quote})[^\\]|\\.){{0,{COMPARED_CHARACTERS}}}+{quote}" for quote in _QUOTES
)
_CODE = rf"(?P<string>(?<!\w\w\w)(?:{_STRING}))|(?P<number>\d[\w.]*)|[\w$]+|[^\s\w;]"
_TOKEN = {
    "js": re.compile(rf"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|{_CODE}", re.DOTALL),
    "python": re.compile(rf"(?P<comment>#[^\n]*)|{_CODE}", re.DOTALL),
    "string": re.compile(_CODE, re.DOTALL),
}
_DECLARED = re.compile(r"(?m)\b(?:const|let|var|for|as|def|function) +(\w+)|^ *(\w+) *=(?!=)|\b(\w+)\)? *=>")
_ESCAPE = re.compile(r"\\(.)")
_PARTS_OF_A_DATE = 7
_DEEPEST_STRING = 3
_VALUE, _VARIABLE = "<value>", "<variable>"
# Signatures are stored, so these may not change without a migration.
_MULTIPLIERS = np.array(
    [zlib.crc32(b"high %d" % number) << 32 | zlib.crc32(b"low %d" % number) | 1 for number in range(HASHES)],
    np.uint64,
)
_SHARPENED = ((np.arange(HASHES + 1) / HASHES) ** SHARPNESS).astype(np.float32)


def signature(code: str, language: Language, question: str) -> bytes:
    """Computes a program's MinHash, which is empty if the program has no tokens."""
    code = code[:COMPARED_CHARACTERS]
    variables = {name for names in _DECLARED.findall(code) for name in names}
    tokens = [*_tokens(code, _TOKEN[language], variables, set(masking.words(question)), 0)]
    if not tokens:
        return b""
    padded = ["^", *tokens, "$"]
    triples = {" ".join(padded[start : start + 3]) for start in range(len(tokens))}
    hashes = np.array([zlib.crc32(each.encode(errors="replace")) for each in triples], np.uint64)
    least = np.outer(hashes, _MULTIPLIERS).min(axis=0)
    return bytes((least >> np.uint64(32)).astype(STORED_AS))


def _tokens(
    text: str, pattern: re.Pattern[str], variables: Set[str], asked: Set[str], depth: int
) -> Iterator[str]:
    """Yields tokens with values and variables masked. It reads inside a string that is no value, like SQL."""
    for token in pattern.finditer(text):
        if token.lastgroup == "string":
            quotes = 3 if token[0][:3] in _QUOTES else 1
            inside = _ESCAPE.sub(
                lambda escape: " " if escape[1] in "nrt" else escape[1], token[0][quotes:-quotes]
            )
            if depth == _DEEPEST_STRING or _is_value(inside, asked):
                yield _VALUE
            else:
                yield from _tokens(inside, _TOKEN["string"], frozenset(), asked, depth + 1)
        elif token.lastgroup == "number":
            yield _VALUE
        elif token.lastgroup != "comment":
            is_variable = token[0] in variables and text[token.start() - 1 : token.start()] != "."
            yield _VARIABLE if is_variable else token[0].lower()


def _is_value(text: str, asked: Set[str]) -> bool:
    """Says whether a string comes from the question, or is a date or an amount."""
    words = masking.words(text)
    is_numeric = len(words) <= _PARTS_OF_A_DATE and text.lstrip("%$-")[:1].isdigit()
    return is_numeric or set(words) <= asked


def agreement(signatures: Signatures) -> NDArray[np.float32]:
    """Measures how far each signature agrees with each other, from 0 to 1."""
    # Many examples share a program, so each is compared once.
    numbers: dict[bytes, int] = {}
    program_of = [numbers.setdefault(each.tobytes(), len(numbers)) for each in signatures]
    hashes = np.frombuffer(b"".join(numbers), signatures.dtype).reshape(-1, HASHES).T.copy()
    shared = (hashes[:, None, :] == hashes[:, :, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
    return np.asarray(_SHARPENED.take(shared).take(program_of, axis=0).take(program_of, axis=1))


def consistency(signatures: Signatures, tasks: Rows, representatives: Rows) -> float:
    """Measures how often a program is that of its task's representative, from 0 to 1.

    Where attempts at one task differ, a program says less about the kind of its question.
    """
    of_task = np.full(tasks.max() + 1, -1)
    of_task[tasks[representatives]] = representatives
    leaders = of_task[tasks]
    others = np.flatnonzero((leaders >= 0) & (leaders != np.arange(len(tasks))) & signatures.any(axis=1))
    same = (signatures[others] == signatures[leaders[others]]).all(axis=1).sum()
    return float((same + CONSISTENT_AT_FIRST) / (len(others) + CONSISTENT_AT_FIRST))
