"""Where a run holds the words that a search found it by."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from artifacts_server.common.folding import folded
from artifacts_server.server.features.runs.shown import ShownRun
from artifacts_server.server.features.text_search import search_terms
from artifacts_server.wire import js_json
from artifacts_server.wire.run_context import FIELDS

# A line, or a part of a long one that ends between two words if it can.
_PIECE = re.compile(r".{1,160}(?:$|(?=[\s,]))|.{1,160}", re.MULTILINE)
_WORD = re.compile(r"([^\W_]+)")


class Excerpt(NamedTuple):
    place: str
    """"call", "code", "outcome" or "context"."""
    call: int | None
    pieces: list[tuple[str, bool]]
    """Each with whether it is a word that was searched for."""


def find(run: ShownRun, terms: Sequence[str], deadline: float) -> Excerpt | None:
    """The first piece of text with the most of the terms, as far as there is time to look."""
    # A stem's last letter may not be its word's: "happy" gives "happi".
    needles = {word[:-1] if len(word) > 3 else word for term in terms for word in term.split(".")}

    def may_match(text: str) -> bool:
        plain = text.lower() if text.isascii() else folded(text)
        return any(needle in plain for needle in needles)

    def matches(text: str) -> int:
        return len({*search_terms.of_texts([text]).terms} & {*terms}) if may_match(text) else 0

    best, most = None, 0
    for place, call, piece in _pieces(run):
        if (found := matches(piece)) > most:
            best, most = (place, call, piece), found
        if most == len(terms) or time.monotonic() > deadline:
            break
    if not best:
        return None
    return Excerpt(*best[:2], [(word, bool(matches(word))) for word in _WORD.split(best[2].strip())])


def _pieces(run: ShownRun) -> Iterator[tuple[str, int | None, str]]:
    def of(place: str, text: str, call: int | None = None) -> Iterator[tuple[str, int | None, str]]:
        return ((place, call, piece[0]) for piece in _PIECE.finditer(text))

    for number, line in enumerate(run.call_lines):
        yield from of("call", search_terms.json_as_text(line.decode("utf-8", "replace")), number)
    yield from of("outcome", search_terms.json_as_text(js_json.compact(run.outcome)))
    yield from of("code", run.code.decode("utf-8", "replace"))
    for value in (run.summary.intent, *(getattr(run.summary, name) for name in FIELDS)):
        yield from of("context", str(value or ""))
