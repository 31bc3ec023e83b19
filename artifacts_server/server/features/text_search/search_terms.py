"""The words of a search, and where they stand in a run."""

import base64
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain, filterfalse, pairwise
from typing import NamedTuple

import msgspec
import regex
from Stemmer import Stemmer

from artifacts_server.common.readings import UNSPACED, folded, readings
from artifacts_server.server.features.runs.shown import ShownRun
from artifacts_server.wire import js_json
from artifacts_server.wire.run_context import FIELDS
from artifacts_server.wire.runs import BINARY_TAG

MAX_TERMS = 100_000
INDEXED_BYTES_PER_FILE = 16 << 20
LONGEST_TERM = 100
INCOMPLETE = ".incomplete"
"""A term of each run that is not indexed whole. No search can ask for it."""

_REMEMBERED_CHUNKS = 30_000
# A regular expression holds the GIL while it runs, so a long text is taken in pieces.
_PIECE_CHARACTERS = 32 << 10
_OVERLAP_CHARACTERS = 1024
_PIECE_END = re.compile(r"[\s,]")

_LETTER = r"[\p{L}\p{N}\p{M}]"
_UNSPACED_RUN = regex.compile(rf"(?V1)[{_LETTER}&&[{UNSPACED}]]+")
_SYMBOL = regex.compile(r"\p{So}")
_LONGEST_GRAM = 3
# A compound is a word, or several with one such sign between each, as in lamps.get or 2026-01-31.
_JOINT = r"[-._/:@]"
_ASCII_GAPS = {code: " " for code in range(128) if not re.match(rf"[A-Za-z0-9]|{_JOINT}", chr(code))}
_ASCII_COMPOUND = re.compile(rf"[A-Za-z0-9]++(?:{_JOINT}[A-Za-z0-9]++)*+")
_COMPOUND = regex.compile(rf"{_LETTER}++(?:{_JOINT}{_LETTER}++)*+")
_JOINTS = re.compile(_JOINT)
_CAMEL_CASE = re.compile(
    r"(?<![A-Za-z0-9])(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?=[A-Z][a-z]))"
    r"(?:(?:[A-Z]++[a-z]{2,}+)++[A-Z]*+|[A-Z]{2,}+)\d*+(?![A-Za-z0-9])"
)
_HUMP = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ESCAPED_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_TAGGED_BYTES = re.compile(rf'"{BINARY_TAG}": ?"\w+",\s*"data": ?"([A-Za-z0-9+/=]*+)"')
_CALL = re.compile(r'"connector":"([^"\\]{1,256})","method":"([^"\\]{1,256})"')
# This matches a line, or a part of a long one that ends between two words if it can.
_PIECE = re.compile(r".{1,160}(?:$|(?=[\s,]))|.{1,160}", re.MULTILINE)
_WORD = re.compile(r"([^\W_]+)")


class Terms(NamedTuple):
    terms: list[str]
    is_whole: bool


def json_as_text(source: str, *, with_own_keys: bool = False) -> str:
    """Makes a record's JSON searchable: drops the record's own keys, and unescapes its strings.

    It adds each call's name as a program would spell it.
    """

    def unescaped(match: re.Match[str]) -> str:
        with suppress(ValueError):
            return f'"{json.loads(match[0])}"' if "\\" in match[0] else match[0]
        return match[0]

    def decoded(match: re.Match[str]) -> str:
        with suppress(ValueError):
            return json.dumps(base64.b64decode(match[1]).decode())
        return match[0]

    source = _TAGGED_BYTES.sub(decoded, source) if BINARY_TAG in source else source
    calls = " ".join(f"{connector}.{method}" for connector, method in _CALL.findall(source))
    source = source if with_own_keys else _without_own_keys(source)
    return f"{calls}\n{_ESCAPED_STRING.sub(unescaped, source) if chr(92) in source else source}"


def _without_own_keys(source: str) -> str:
    """Keeps the values of an object, or of one on each line. Every run has their keys, except `error`."""

    def values(text: str) -> str:
        return " ".join(
            values(str(value, "utf-8"))
            if key == "usage"
            else f"{'error ' * (key == 'error')}{str(value, 'utf-8')}"
            for key, value in _FIELDS.decode(text).items()
        )

    for parts in ([source], source.split("\n")):
        with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
            return "\n".join(values(each) for each in parts if each)
    return source


def of_texts(texts: Iterable[str]) -> Terms:
    """Extracts the terms to index. Earlier texts come first, when there is not room for all."""
    found: set[str] = set()
    for piece in _pieces("\n".join(texts)):
        terms = chain.from_iterable([_terms(reading.text, for_index=True) for reading in readings(piece)])
        new = set(terms) - found
        if len(found) + len(new) > MAX_TERMS:
            return Terms([*found, *sorted(new)][:MAX_TERMS], False)
        found |= new
    return Terms(list(found), True)


def of_query(query: str) -> list[str]:
    return sorted(set(_terms(query, for_index=False)))


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _PIECE_CHARACTERS:
        end = start + _PIECE_CHARACTERS
        if gap := _PIECE_END.search(text, end - _OVERLAP_CHARACTERS, end):
            end = following = gap.end()
        else:
            following = end - _OVERLAP_CHARACTERS
        yield text[start:end]
        start = following
    yield text[start:]


def _terms(text: str, *, for_index: bool) -> Iterable[str]:
    """Extracts words as their English stems, each pair of joined words, and short runs of unspaced letters.

    The index also gets the parts of a name in camel case, and the shorter runs.
    """
    if not text.isascii():
        return _of_any_script(f"{text} {_humps(text)}" if for_index else text, every_gram=for_index)
    if not for_index:
        return _of_ascii(text)
    return chain.from_iterable(map(_CHUNKS.__getitem__, text.translate(_ASCII_GAPS).split()))


def _of_ascii(text: str) -> list[str]:
    return _stems(set(_ASCII_COMPOUND.findall(text.lower())))


class _Chunks(dict[str, tuple[str, ...]]):
    """A cache of the terms of each stretch of text between gaps. Most come again and again."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        terms = tuple(_of_ascii(chunk if chunk.islower() else f"{chunk} {_humps(chunk)}"))
        if len(self) >= _REMEMBERED_CHUNKS:  # Keeping the most recent would double the cost of each lookup.
            self.clear()
        if len(chunk) <= LONGEST_TERM:
            self[chunk] = terms
        return terms


_CHUNKS = _Chunks()


def _humps(text: str) -> str:
    return " ".join(hump for word in set(_CAMEL_CASE.findall(text)) for hump in _HUMP.findall(word))


def _of_any_script(text: str, *, every_gram: bool) -> Iterator[str]:
    yield from _SYMBOL.findall(text)
    text = folded(_SYMBOL.sub(" ", text))
    for run in set(_UNSPACED_RUN.findall(text)):
        longest = min(len(run), _LONGEST_GRAM)
        for size in range(1, longest + 1) if every_gram else [longest]:
            yield from (run[start : start + size] for start in range(len(run) - size + 1))
    yield from _stems(set(_COMPOUND.findall(_UNSPACED_RUN.sub(" ", text))))


def _stems(compounds: Set[str]) -> list[str]:
    stemmer = Stemmer("english", 0)  # One cannot be shared between threads.
    terms: list[str] = stemmer.stemWords([each[:LONGEST_TERM] for each in compounds if each.isalnum()])
    for compound in filterfalse(str.isalnum, compounds):
        stems = stemmer.stemWords([word[:LONGEST_TERM] for word in _JOINTS.split(compound)])
        terms += [*stems, *map(".".join, pairwise(stems))]
    return terms


class Excerpt(NamedTuple):
    """The piece of a run that a search's result shows."""

    place: str
    """The part of the run that it is from: "call", "code", "outcome" or "context"."""
    call: int | None
    pieces: list[tuple[str, bool]]
    """The text in pieces, each with whether it is a word that was searched for."""


def find_excerpt(run: ShownRun, terms: Sequence[str], deadline: float) -> Excerpt | None:
    """Finds the first piece of text with the most of the terms, as far as there is time to look."""
    # A stem's last letter may not be its word's: "happy" gives "happi".
    needles = {word[:-1] if len(word) > 3 else word for term in terms for word in term.split(".")}

    def may_match(text: str) -> bool:
        plain = text.lower() if text.isascii() else folded(text)
        return any(needle in plain for needle in needles)

    def matches(text: str) -> int:
        return len({*of_texts([text]).terms} & {*terms}) if may_match(text) else 0

    best, most = None, 0
    for place, call, piece in _places(run):
        if (found := matches(piece)) > most:
            best, most = (place, call, piece), found
        if most == len(terms) or time.monotonic() > deadline:
            break
    if not best:
        return None
    return Excerpt(*best[:2], [(word, bool(matches(word))) for word in _WORD.split(best[2].strip())])


def _places(run: ShownRun) -> Iterator[tuple[str, int | None, str]]:
    def split(place: str, text: str, call: int | None = None) -> Iterator[tuple[str, int | None, str]]:
        return ((place, call, piece[0]) for piece in _PIECE.finditer(text))

    for number, line in enumerate(run.call_lines):
        yield from split("call", json_as_text(line.decode("utf-8", "replace"), with_own_keys=True), number)
    yield from split("outcome", json_as_text(js_json.compact(run.outcome), with_own_keys=True))
    yield from split("code", run.code.decode("utf-8", "replace"))
    for value in (run.summary.intent, *(getattr(run.summary, name) for name in FIELDS)):
        yield from split("context", str(value or ""))
