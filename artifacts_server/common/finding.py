"""Finding a text wherever a search would: in any case, without accents, and through escapes and colour codes.

A `TextFinder` knows its text. A `DigestFinder` knows only digests, so it can go on recognising a purged text.
"""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from artifacts_server.common.readings import UNSPACED, Reading, decomposed, readings

SHORTEST_TEXT = 2
SHORTEST_FRAGMENT = 6
"""A shorter text counts only as a whole word, and not in binary data, where it turns up by chance."""
SHORTEST_JOINED = 8
"""Shorter words that are written together often spell another word, as "Li Na" does."""
# A regular expression holds the GIL, so long data is read in windows.
WINDOW_BYTES = 128 << 10
SOURCE_BYTES_PER_CHARACTER = 24

Span = tuple[int, int]

_REPEATS = re.compile(r"  +|\\\\+")
_WORD_CHARACTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{N}}]--[{UNSPACED}]]")
_PRINTABLE = bytes(range(32, 127)) + b"\t\r\n"
_BASE = np.uint64(0x9E3779B97F4A7C15)
# The hint only spares most places a digest. It is too short to give away anything of the text.
_HINT_SHIFT = np.uint64(48)


class _Folds(dict[int, str]):
    """A table for `str.translate` that folds case, accents and spaces, and is filled on demand."""

    def __missing__(self, code: int) -> str:
        # A byte that is not UTF-8 is read as Windows-1252, which a commit may name as its encoding.
        is_byte = 0xDC80 <= code <= 0xDCFF
        character = bytes([code - 0xDC00]).decode("cp1252", "replace") if is_byte else chr(code)
        folded = " " if character.isspace() else decomposed(character)
        if code < 1 << 16:
            self[code] = folded
        return folded


_FOLDS = _Folds()


def _comparable(text: str) -> str:
    """Folds a text, and makes one of each run of spaces or backslashes."""
    folded = text.translate(_FOLDS)
    return _REPEATS.sub(lambda run: run[0][0], folded) if "  " in folded or "\\\\" in folded else folded


def _starts(text: str) -> list[int]:
    """Gives the place in `text` of each character of its comparable form, and then its length."""
    starts, last = [], ""
    for place, character in enumerate(text):
        for each in _FOLDS[ord(character)]:
            if each != last or each not in " \\":
                starts.append(place)
            last = each
    return [*starts, len(text)]


def _is_binary(data: bytes) -> bool:
    return b"\0" in data and len(data.translate(None, _PRINTABLE)) > max(64, len(data) // 3)


class Match(NamedTuple):
    start: int
    end: int
    is_short: bool


class Finder(ABC):
    """The search through data that both finders share. A subclass matches within folded text."""

    reach: int
    """The most bytes that one occurrence is taken to span."""

    def __init__(self, longest: int) -> None:
        self.reach = 256 + SOURCE_BYTES_PER_CHARACTER * longest

    @abstractmethod
    def _matches(self, comparable: str) -> Iterator[Match]: ...

    def is_in(self, data: bytes) -> bool:
        return any(self._spans(data))

    def is_in_blocks(self, blocks: Iterable[bytes]) -> bool:
        window = b""
        return any(self.is_in(window := window[-self.reach :] + block) for block in blocks)

    def spans(self, data: bytes) -> list[Span]:
        """Lists the byte ranges where the text stands, in order. Occurrences that overlap are joined."""
        joined: list[Span] = []
        for start, end in sorted(self._spans(data)):
            if joined and start < joined[-1][1]:
                joined[-1] = joined[-1][0], max(end, joined[-1][1])
            else:
                joined.append((start, end))
        return joined

    def replaced(self, data: bytes, replacement: bytes) -> bytes:
        bounds = [0, *chain.from_iterable(self.spans(data)), len(data)]
        return replacement.join(data[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))

    def _spans(self, data: bytes) -> Iterator[Span]:
        for start in range(0, len(data), step := max(WINDOW_BYTES, self.reach)):
            # What lies before the window says whether a word, a character or an escape begins in it.
            offset = max(0, start - 256)
            for first, end in self._in_window(data[offset : start + step + self.reach]):
                if start <= offset + first < start + step:
                    yield offset + first, offset + end

    def _in_window(self, data: bytes) -> Iterator[Span]:
        if _is_binary(data):
            yield from (
                each[:2] for each in self._matches(data.lower().decode("latin-1")) if not each.is_short
            )
            return
        text = data.decode("utf-8", "surrogateescape")
        found = [span for reading in readings(text) for span in self._in_reading(reading)]
        if found and not data.isascii():
            places = [0, *accumulate(len(each.encode("utf-8", "surrogateescape")) for each in text)]
            found = [(places[start], places[end]) for start, end in found]
        yield from found

    def _in_reading(self, reading: Reading) -> Iterator[Span]:
        comparable, starts = _comparable(reading.text), list[int]()
        for start, end, is_short in self._matches(comparable):
            if is_short and (_is_inside_word(comparable, start) or _is_inside_word(comparable, end)):
                continue
            starts = starts or _starts(reading.text)
            # One character may fold to several, as a Korean syllable does, and must match whole.
            if starts[end] != starts[end - 1] and (not start or starts[start] != starts[start - 1]):
                yield reading.in_source(starts[start], starts[end])


def _is_inside_word(text: str, place: int) -> bool:
    """Says whether a place is inside a word."""
    return 0 < place < len(text) and all(map(_WORD_CHARACTER.match, text[place - 1 : place + 1]))


class Fingerprint(NamedTuple):
    """What is enough to recognise one spelling of a text, and not to read it."""

    length: int
    hint: int
    digest: bytes
    """A salt of 16 bytes, and then the salted SHA-256 of the spelling."""
    is_short: bool

    def fits(self, spelling: str) -> bool:
        return self.digest == _digest(self.digest[:16], spelling)


def _digest(salt: bytes, spelling: str) -> bytes:
    return salt + hashlib.sha256(salt + spelling.encode("utf-8", "surrogatepass")).digest()


class _Hints:
    """A rolling hash of every stretch of a text."""

    def __init__(self, text: str) -> None:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        inverse = np.uint64(pow(int(_BASE), -1, 1 << 64))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(codes * np.full(len(codes), _BASE).cumprod(), out=self._sums[1:])
        self._shifts = np.full(len(codes), inverse).cumprod() * _BASE

    def of_length(self, length: int) -> NDArray[np.uint64]:
        sums = self._sums[length:] - self._sums[:-length]
        hints: NDArray[np.uint64] = sums * self._shifts[: len(sums)] >> _HINT_SHIFT
        return hints


class TextFinder(Finder):
    def __init__(self, text: str) -> None:
        """Lists the text's spellings. Raises ValueError for a text that is too short to look for."""
        forms = [reading.text for reading in readings(text)]
        self._is_short = len(text) < SHORTEST_FRAGMENT
        spellings = {_comparable(form).strip() for form in forms}
        # URLs, paths and identifiers join words with a sign, or with nothing.
        joined = {each.replace(" ", "") for each in spellings}
        spellings |= {each.replace(" ", sign) for each in spellings for sign in "+_-."}
        spellings |= {each for each in joined if len(each) >= SHORTEST_JOINED}
        # Binary data is compared byte by byte.
        spellings.add(text.strip().encode("utf-8", "replace").lower().decode("latin-1"))
        if min(map(len, spellings)) < SHORTEST_TEXT:
            raise ValueError(
                f"it must have at least {SHORTEST_TEXT} characters, apart from spaces and accents"
            )
        self._spellings = spellings
        super().__init__(max(map(len, spellings)))

    def _matches(self, comparable: str) -> Iterator[Match]:
        for spelling in self._spellings:
            start = comparable.find(spelling)
            while start >= 0:
                yield Match(start, start + len(spelling), self._is_short)
                start = comparable.find(spelling, start + len(spelling))

    def fingerprints(self) -> list[Fingerprint]:
        return [
            Fingerprint(
                len(each),
                int(_Hints(each).of_length(len(each))[0]),
                _digest(os.urandom(16), each),
                self._is_short,
            )
            for each in self._spellings
        ]

    def has(self, fingerprint: Fingerprint) -> bool:
        return any(map(fingerprint.fits, self._spellings))


class DigestFinder(Finder):
    def __init__(self, fingerprints: Iterable[Fingerprint]) -> None:
        self._by_length: dict[int, dict[int, list[Fingerprint]]] = {}
        for each in fingerprints:
            self._by_length.setdefault(each.length, {}).setdefault(each.hint, []).append(each)
        self._wanted = np.zeros(1 << 16, np.bool_)
        self._wanted[[hint for by_hint in self._by_length.values() for hint in by_hint]] = True
        super().__init__(max(self._by_length))

    def _matches(self, comparable: str) -> Iterator[Match]:
        rolling = _Hints(comparable)
        for length, by_hint in self._by_length.items():
            hints = rolling.of_length(length).astype(np.intp)
            for start in np.flatnonzero(self._wanted[hints]).tolist():
                for each in by_hint.get(int(hints[start]), ()):
                    if each.fits(comparable[start : start + length]):
                        yield Match(start, start + length, bool(each.is_short))
