"""Hiding secrets before they reach a commit or an index."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from artifacts_server.settings import Settings
from artifacts_server.wire.runs import HIDDEN

# A shorter admin token would match ordinary words.
SHORTEST_LITERAL = 8
LONGEST_HINT = 64

_PIECE_BYTES = 64 << 10


class Rule(NamedTuple):
    """Hides its pattern's group `secret`, or else the whole match."""

    hints: Sequence[str]
    """Every match holds one of these; a lower-case one in any case. With none, it is always tried."""
    pattern: re.Pattern[str]


# Not inside a longer word, unless that only looks so because of an escape such as \n or %20.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_HEADERS = r"(?:authorization|x-api-key|x-auth-token|x-goog-api-key)"
_SCHEMES = r"(?:bearer|basic|token|apikey|api-key|key|bot|negotiate|oauth|ssws)"
_CREDENTIAL = r"[\w.~+/=-]{4,}+(?:[:?][\w.~+/=-]++)*+"
_OPAQUE = r"(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}+"
_PARAMETERS = r"(?:digest|aws4-hmac-sha256)[ ]\w+=[^\r\n'`]*+"
_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_HEADER_VALUE = (
    rf"(?:{_SCHEMES}[ ]{{1,8}}(?={_CREDENTIAL})|(?={_OPAQUE})|(?={_PARAMETERS}))"
    rf"(?P<secret>{_PARAMETERS}|{_CREDENTIAL})"
)


def _rule(hints: str, pattern: str) -> Rule:
    return Rule(hints.split("|"), re.compile(pattern, re.ASCII))


_BUILT_IN = [
    _rule(
        "private key",
        rf"(?s)-----BEGIN {_KEY_LABEL}(?:(?:(?!-----).){{32,}}+-----END {_KEY_LABEL}"
        r"|(?:\s|\\[nr])*+[A-Za-z0-9+/=]{20}(?:[A-Za-z0-9+/=\r\n]|\\[nr])*+)",
    ),
    _rule("art_", r"art_(?:v\d|admin)_[\w.-]{16,}+(?:\?expires=\d+)?"),
    _rule(
        "authorization|api-key|x-auth-token",
        rf"""(?i){_HEADERS}[\\"'`\]]{{0,4}}\s{{0,8}}[:=,][\s\\"'`]{{0,12}}{_HEADER_VALUE}""",
    ),
    _rule("bearer ", rf"(?i){_START}bearer (?P<secret>{_OPAQUE})"),
    _rule("@", r"://[^\s/:@\"'`]{0,256}+:(?P<secret>[^\s/@\"'`${}\[]{3,256}+)@"),
    _rule("eyJ", rf"(?<![_-]){_START}eyJ[\w-]{{8,}}+\.eyJ[\w-]{{8,}}+\.[\w-]{{16,}}+"),
    _rule("sk-", rf"{_START}sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{{16,}}+|[A-Za-z0-9]{{20,}}+[\w-]*+)"),
    _rule(
        "k_live_|k_test_|whsec_",
        rf"{_START}(?:[sr]k_(?:live|test)_[A-Za-z0-9]{{16,}}+|whsec_[A-Za-z0-9+/=]{{24,}}+)",
    ),
    _rule("ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", rf"{_START}(?:gh[pousr]_|github_pat_)\w{{30,}}+"),
    _rule("glpat-", rf"{_START}glpat-[\w-]{{20,}}+"),
    _rule("xox|xapp-", rf"{_START}(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{{10,}}+"),
    _rule("hooks.slack.com", r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,}+)"),
    _rule("AKIA|ASIA", rf"{_START}(?:AKIA|ASIA)[A-Z0-9]{{16}}(?![A-Za-z0-9])"),
    _rule(
        "secret_access_key|secretaccesskey",
        r"""(?i)secret_?access_?key[\s\\"':=]{1,12}(?P<secret>[A-Za-z0-9/+]{40})""",
    ),
    _rule("AIza|ya29.", rf"{_START}(?:AIza|ya29\.)[\w-]{{30,}}+"),
    _rule("hf_|npm_|gsk_|xai-", rf"{_START}(?:hf_|npm_|gsk_|xai-)[A-Za-z0-9]{{30,}}+"),
    _rule("pypi-", rf"{_START}pypi-AgE[\w-]{{40,}}+"),
    _rule("SG.", rf"{_START}SG\.[\w-]{{22}}\.[\w-]{{43}}"),
]
_HEADER_NAME = re.compile(rf"(?:proxy-)?{_HEADERS}", re.IGNORECASE)
_WHOLE_HEADER_VALUE = re.compile(rf"^\s{{0,8}}{_HEADER_VALUE}", re.IGNORECASE | re.ASCII)


class Redaction:
    """The hiding of one request's secrets, and their count."""

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._patterns = patterns
        self.needed = bool(patterns)
        self.count = 0

    def text(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(self._hide, text)
        return text

    def identifier(self, text: str) -> str:
        """Two ids that differ only in their secrets must stay different."""
        if self.text(text) == text:
            return text
        return "redacted_" + hashlib.sha256(text.encode()).hexdigest()[:32]

    def value(self, value: Any) -> Any:
        """Any JSON value, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item) for item in self._without_header_value(value)]
        if not isinstance(value, dict):
            return value
        hidden: dict[str, Any] = {}
        for position, pair in enumerate(value.items()):
            key, item = self._without_header_value(pair)
            key = self.text(key)
            hidden[f"{key} {position}" if key in hidden else key] = self.value(item)
        return hidden

    def _without_header_value(self, pair: Sequence[Any]) -> Sequence[Any]:
        if len(pair) == 2 and all(isinstance(each, str) for each in pair) and _HEADER_NAME.fullmatch(pair[0]):
            return pair[0], _WHOLE_HEADER_VALUE.sub(self._hide, pair[1])
        return pair

    def _hide(self, match: re.Match[str]) -> str:
        start, end = match.span("secret" if "secret" in match.re.groupindex else 0)
        if start == end:
            return match[0]
        self.count += 1
        return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


class Redactor:
    def __init__(self, settings: Settings, admin_token: str) -> None:
        keys = [admin_token, settings.embedding_key.get_secret_value() if settings.embedding_key else ""]
        own = [
            Rule(
                [max(re.findall(r"[a-z0-9]*", key.lower()), key=len)[:LONGEST_HINT]],
                re.compile(re.escape(key)),
            )
            for key in keys
            if len(key) >= SHORTEST_LITERAL
        ]
        operators = [Rule((), pattern) for pattern in settings.redact_patterns]
        self._rules = [*_BUILT_IN, *own, *operators] if settings.redact else []
        hinted = [(hint, number) for number, rule in enumerate(self._rules) for hint in rule.hints if hint]
        self._hints = BytesAhoCorasick(
            [hint.lower().encode() for hint, _ in hinted], implementation=Implementation.DFA
        )
        self._hinted = hinted
        self._always = set(range(len(self._rules))) - {number for _, number in hinted}

    def begin(self, everything: str) -> Redaction:
        """Most text has no hint of most secrets, so only the rules that `everything` calls for are run."""
        lowered = everything.encode("ascii", "ignore").lower()
        found: set[int] = set()
        # In overlapping pieces, since a text of nothing but hints would make a list many times its size.
        for start in range(0, len(lowered), _PIECE_BYTES):
            piece = lowered[start : start + _PIECE_BYTES + LONGEST_HINT]
            found.update(hint for hint, _, _ in self._hints.find_matches_as_indexes(piece, overlapping=True))
        seen = (self._hinted[position] for position in found)
        needed = self._always | {
            number for hint, number in seen if hint == hint.lower() or hint in everything
        }
        return Redaction([self._rules[number].pattern for number in sorted(needed)])

    def text(self, text: str) -> str:
        return self.begin(text).text(text)
