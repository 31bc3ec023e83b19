"""Reading a program's strings, numbers and comments. It needs no valid code, which a model may not write."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from artifacts_server.common.readings import Reading
from artifacts_server.wire.runs import Language

_DEEPEST_STRING = 2
_CONTEXT_CHARACTERS = 100
_STRING = "|".join(
    rf"(?<!\\){quote}(?:(?!{quote})[^\\{breaks}]|\\.)*+{quote}"
    for quote, breaks in (('"' * 3, ""), ("'" * 3, ""), ('"', r"\n"), ("'", r"\n"), ("`", ""))
)
_NUMBER = r"(?:\d[\d_]*+(?:\.\d++)?|(?<![\w.)\]])\.\d++)(?![\w.])"
_CODE = rf"(?P<string>{_STRING})|(?P<number>{_NUMBER})|(?P<word>[\w$]++)|(?P<sign>=>|\S)"
_TOKEN = {
    "js": re.compile(rf"(?P<comment>//[^\n]*+|/\*.*?(?:\*/|\Z))|{_CODE}", re.DOTALL),
    "python": re.compile(rf"(?P<comment>#[^\n]*+)|{_CODE}", re.DOTALL),
    "string": re.compile(_CODE, re.DOTALL),
}
_KEY = re.compile(
    r"(?<![\w$])([\w$]++)[\\\"'\])]*+(?:\.\w+\(\)|\.str)*\s*"
    r"(?:[=!]==?|[=:]|\b(?i:i?like|in)|\.(?:includes|contains|starts[wW]ith|isin|eq|equals)\()"
    r"\s*[\[(]?\s*(?:[\"'][^\"']*+[\"']\s*,\s*)*(?:-|[a-z]{0,2}\\*)$"
)
_SUBSCRIPT = re.compile(r"[\w\])]\[(?:\[(?:[\"'][^\"']*+[\"'], ?)*+)?$")
_CALLED = re.compile(r"(?<![\w$.])([\w$.]++)\(\s*\[?[a-z]{0,2}$")


class Token(NamedTuple):
    kind: str
    """"string", "number", "comment", "word" or "sign"."""
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def content(self) -> str:
        """Its text without a string's quotes."""
        quotes = 3 if len(self.text) >= 6 and self.text[:3] in ('"' * 3, "'" * 3) else 1
        return self.text[quotes:-quotes] if self.kind == "string" else self.text


class Literal(NamedTuple):
    """A string or a number in a program, with what the code around it says about it."""

    value: str
    is_number: bool
    key: str
    """What it is assigned to or compared with, if anything."""
    called: str
    """The function whose first argument it is, if any."""
    is_key: bool
    """Whether it names a field itself."""


def tokens(code: str, language: Language) -> list[Token]:
    return [Token(each.lastgroup or "", each[0], each.start()) for each in _TOKEN[language].finditer(code)]


def is_template(code: str, token: Token) -> bool:
    """Says whether a token is an f-string or a template, and so may hold code between braces."""
    return token.kind == "string" and (
        token.text[0] == "`" or code[token.start - 1 : token.start] in ("f", "F")
    )


def literals(code: str, listed: Iterable[Token], depth: int = 0) -> Iterator[Literal]:
    """Yields the strings and numbers, and those inside the strings, as in SQL or JSON."""
    for token in listed:
        if token.kind in ("string", "number"):
            before = code[max(0, token.start - _CONTEXT_CHARACTERS) : token.start]
            key, called = (found[1] if (found := each.search(before)) else "" for each in (_KEY, _CALLED))
            after = code[token.end : token.end + 1]
            is_key = (after == ":" and not key) or bool(_SUBSCRIPT.search(before))
            value = Reading(token.content, "").text if "\\" in token.text else token.content
            yield Literal(value, token.kind == "number", key, called, is_key)
            if token.kind == "string" and depth < _DEEPEST_STRING and re.search("[\"'=]", value):
                inner = (
                    Token(each.lastgroup or "", each[0], each.start())
                    for each in _TOKEN["string"].finditer(value)
                )
                yield from literals(value, inner, depth + 1)
