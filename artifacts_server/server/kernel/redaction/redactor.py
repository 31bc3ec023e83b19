"""The redactor, which applies the rules on secrets to texts and JSON values."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, Implementation

from artifacts_server.common.readings import COLOUR_SIGNS, Reading, readings
from artifacts_server.server.kernel.redaction import secret_rules
from artifacts_server.server.kernel.redaction.secret_rules import HEADER_NAME, Rule, Span
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire.runs import BINARY_TAG, HIDDEN

# A shorter admin token would match ordinary words.
SHORTEST_LITERAL = 8
LONGEST_HINT = 64

# A colour code may stand inside a hint, and the "_" or "-" of a key's prefix may itself be escaped.
_WRAPPED_HINT = Rule(
    [*map(str.lower, COLOUR_SIGNS), "%5f", "%2d", "&#95;", "&#x5f;", "&#45;", "&#x2d;", "u005f", "u002d"],
    lambda _: iter(()),
)
_PIECE_BYTES = 64 << 10
_HINT_OF_MATCH = itemgetter(0)
_NAME_KEYS = ("name", "key", "header", "Name", "Key")
_VALUE_KEYS = ("value", "values", "Value")


class Redaction:
    """The hiding of one request's secrets, and their count."""

    def __init__(self, redactor: "Redactor", rules: Sequence[Rule], has_bytes: bool) -> None:
        self._redactor, self._rules = redactor, rules
        self._knows_headers = has_bytes or secret_rules.HEADERS in rules
        self.needed = bool(rules) or has_bytes
        self.count = 0

    def text(self, text: str, header: str | None = None) -> str:
        """Hides a text's secrets. `header` is the name of the secret header that it is a value of."""
        if not self.needed:
            return text
        spans = []
        for reading in readings(text):
            found = [span for rule in self._rules for span in rule.find(reading.text)]
            if header and (span := secret_rules.header_secret(header, reading.text, _indent(reading.text))):
                found.append(span)
            spans += [reading.in_source(*span) for span in found]
        return self._hidden(text, spans) if spans else text

    def _hidden(self, text: str, spans: Iterable[Span]) -> str:
        """Replaces each span with the mark for a secret. Spans that overlap are one secret."""
        pieces, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                pieces += [text[position:start], HIDDEN]
                self.count += 1
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def identifier(self, text: str) -> str:
        """Replaces an id that holds a secret with its digest, so that different ids stay different."""
        if self.text(text) == text:
            return text
        return "redacted_" + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]

    def value(self, value: Any, header: str | None = None) -> Any:
        """Hides the secrets in any JSON value, keys included."""
        if not self.needed:
            return value
        if isinstance(value, str):
            return self.text(value, header)
        if isinstance(value, list):
            # As a pair or in a flat list, a header's value comes after its name.
            names = pairwise([None, *map(self._header_named, value)])
            return [
                self.value(item, None if is_name else name or header)
                for item, (name, is_name) in zip(value, names, strict=True)
            ]
        if not isinstance(value, dict):
            return value
        if BINARY_TAG in value and len(value) == 2 and _bytes_of(value) is not None:
            return self._bytes(value, header)
        named = next(filter(None, (self._header_named(value.get(key)) for key in _NAME_KEYS)), None)
        hidden: dict[str, Any] = {}
        for position, (key, item) in enumerate(value.items()):
            if header and "cookie" in header.lower() and (key in _VALUE_KEYS or "name" not in value):
                inner: str | None = secret_rules.COOKIE_JAR
            else:
                inner = (named or header) if key in _VALUE_KEYS else None
            item, key = self.value(item, self._header_named(key) or inner), self.text(key)
            hidden[f"{key} {position}" if key in hidden else key] = item
        return hidden

    def _header_named(self, value: Any) -> str | None:
        if self._knows_headers and isinstance(value, dict) and BINARY_TAG in value:
            value = _text_of(value)
        is_name = self._knows_headers and isinstance(value, str) and HEADER_NAME.fullmatch(value)
        return str(value) if is_name else None

    def _bytes(self, tagged: dict[str, Any], header: str | None) -> dict[str, Any]:
        """Redacts bytes that are text, such as a program's output. Other bytes are never touched."""
        if not (text := _text_of(tagged)):
            return tagged
        inner = self._redactor.begin(text)
        inner.needed = True
        hidden = inner.text(text, header)
        self.count += inner.count
        return {**tagged, "data": base64.b64encode(hidden.encode()).decode()} if inner.count else tagged


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _bytes_of(tagged: dict[str, Any]) -> bytes | None:
    with suppress(KeyError, TypeError, ValueError):
        return base64.b64decode(tagged["data"], validate=True)
    return None


def _text_of(tagged: dict[str, Any]) -> str | None:
    data = _bytes_of(tagged)
    with suppress(UnicodeDecodeError):
        return data.decode() if data and b"\0" not in data else None
    return None


class Redactor:
    """The server's rules on secrets: the built-in ones, its own keys and the operator's patterns."""

    def __init__(self, settings: Settings, admin_token: str) -> None:
        keys = [admin_token, settings.embedding_key.get_secret_value() if settings.embedding_key else ""]
        own = [
            Rule(
                [max(re.findall(r"[a-z0-9]*", key.lower()), key=len)[:LONGEST_HINT]],
                partial(secret_rules.matching, re.compile(re.escape(key))),
            )
            for key in keys
            if len(key) >= SHORTEST_LITERAL
        ]
        operators = [Rule((), partial(secret_rules.matching, each)) for each in settings.redact_patterns]
        self._rules = [_WRAPPED_HINT, *secret_rules.BUILT_IN, *own, *operators] if settings.redact else []
        hinted = [(hint, number) for number, rule in enumerate(self._rules) for hint in rule.hints if hint]
        self._hints = BytesAhoCorasick(
            [hint.lower().encode() for hint, _ in hinted], implementation=Implementation.DFA
        )
        self._hinted = hinted
        self._always = set(range(len(self._rules))) - {number for _, number in hinted}

    def begin(self, everything: str) -> Redaction:
        """Starts a redaction with only the rules that `everything` calls for. Most text needs few."""
        needed = self._always | self._hinted_in(everything)
        if 0 in needed or "\x9b" in everything:  # Hints are looked for in ASCII alone.
            needed |= self._hinted_in(Reading(everything, "").text)
        has_bytes = bool(self._rules) and BINARY_TAG in everything
        return Redaction(self, [self._rules[number] for number in sorted(needed)], has_bytes)

    def _hinted_in(self, text: str) -> set[int]:
        lowered = text.encode("ascii", "ignore").lower()
        found: set[int] = set()
        # The search goes in overlapping pieces, since a text of only hints would make a huge list.
        for start in range(0, len(lowered), _PIECE_BYTES):
            piece = lowered[start : start + _PIECE_BYTES + LONGEST_HINT]
            found.update(map(_HINT_OF_MATCH, self._hints.find_matches_as_indexes(piece, overlapping=True)))
        if not found:
            return found
        seen = [self._hinted[position] for position in found]
        return {number for hint, number in seen if hint == hint.lower() or hint in text}

    def text(self, text: str) -> str:
        return self.begin(text).text(text)
