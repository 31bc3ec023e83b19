"""Which tools an example needs, and whether an asker has them."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator

from artifacts_server.server.features.examples.hiding import literals
from artifacts_server.server.features.examples.sql.example_texts import Call
from artifacts_server.wire.runs import Language
from artifacts_server.wire.vocabulary import TOOLS

# Any sandbox of their language has these, or has its own way to do the same.
_BUILT_IN = frozenset(
    [
        *dir(builtins),
        *keyword.kwlist,
        *"""codemode final_answer console function catch switch typeof void new of do throw delete this match
        parseInt parseFloat isNaN isFinite setTimeout structuredClone encodeURIComponent decodeURIComponent
        atob btoa require ceil floor sqrt log exp sin cos tan pd np json math re asyncio datetime""".split(),
    ]
)
_FIELD = {"js": re.compile(r"\$\{([^{}]*)\}"), "python": re.compile(r"(?<!\{)\{([^{}]*)\}")}


def needed(code: str, language: Language, calls: Iterable[Call]) -> list[str]:
    """Names the tools that were called. The code adds those of a branch not taken, or of a missing log."""
    called = {call.tool.removeprefix(f"{TOOLS}.") for call in calls}
    # A bare name has the connector "".
    connectors = {name.rpartition(".")[0].partition(".")[0] for name in called}
    written = {
        name for name in _free_calls(code, language) if not called or name.rpartition(".")[0] in connectors
    }
    names = {name.removeprefix(f"{TOOLS}.") for name in written} | called
    return sorted(
        name.replace("\n", " ")
        for name in names
        if name.partition(".")[0] not in ("codemode", "final_answer")
    )


def _free_calls(code: str, language: Language) -> Iterator[str]:
    """Yields `name` and `name.method` for each name that the program calls and never binds."""
    texts = ["", *_tokens(code, language), "", "", ""]
    calls, bound = [], set()
    for place, text in enumerate(texts):
        if not text.isidentifier() or texts[place - 1] == "." or text in _BUILT_IN or text[0].isupper():
            continue
        following = texts[place + 1 : place + 4]
        if following[0] == "(" and texts[place - 1] not in ("def", "function"):
            calls.append((text, text))
        elif following[::2] == [".", "("]:
            calls.append((text, f"{text}.{following[1]}"))
        elif following[0] != ":" or texts[place - 1] not in "{,":  # An object's key binds nothing.
            bound.add(text)
    return (name for root, name in calls if root not in bound)


def _tokens(code: str, language: Language) -> Iterator[str]:
    """Yields the program's tokens, with those in the fields of its f-strings and templates."""
    for token in literals.tokens(code, language):
        if token.kind != "comment" and not (token.text == "?" and code.startswith(".", token.end)):
            yield token.text
        if literals.is_template(code, token):
            for field in _FIELD[language].findall(token.content):
                yield from (*(each.text for each in literals.tokens(field, language)), ";")


class Toolbox:
    """The tools that an asker has. A bare name stands for a method of that name, or for a whole connector."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.removeprefix(f"{TOOLS}.") for name in names}

    def has_all(self, names: Iterable[str]) -> bool:
        return all(
            not self._names.isdisjoint([name, name.partition(".")[0], name.rpartition(".")[2]])
            for name in names
        )
