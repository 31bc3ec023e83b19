"""Finding the literals that a program hands back as its answer."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from artifacts_server.server.features.examples.hiding.literals import Token

ANSWERING = "final_answer"

_PRINTING = ("print", "log")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_PLAIN_WORDS = frozenset("True False None true false null f r u answer".split())
_FIELD = re.compile(r"\$?\{[^{}]*+\}")


class Answer(NamedTuple):
    start: int
    end: int
    is_inside_a_string: bool = False


def find(code: str, listed: Sequence[Token], given: Container[str]) -> Iterator[Answer]:
    """Finds the answers. The texts in `given` count as such wherever they are returned or printed."""
    tokens = [each for each in listed if each.kind != "comment"]
    for start in _starts(code, tokens, given):
        expression = _expression(code, tokens, start)
        if len(expression) == 1 and expression[0].kind == "word":
            expression = _only_value(code, tokens, expression[0].text) or expression
        yield from _in_expression(expression)


def _starts(code: str, tokens: Sequence[Token], given: Container[str]) -> Iterator[int]:
    """Yields the place of the first token of each expression that is handed back."""
    texts = [each.text for each in tokens]
    for place, text in enumerate(texts[:-1]):
        is_called = texts[place + 1] == "("
        if text == ANSWERING and is_called:
            yield place + 2
        elif text == "return" or (text in _PRINTING and is_called):
            start = place + 1 + (text != "return")
            rest = start + len(expression := _expression(code, tokens, start))
            is_last = all(each in ")};" for each in islice(texts, rest, None))
            if is_last or (len(expression) == 1 and expression[0].content in given):
                yield start
    if texts[:4] == ["async", "(", ")", "=>"] and texts[4:5] != ["{"]:
        yield 4
    # A last line that is an expression is the result, in a REPL.
    last_line = code.rfind("\n", 0, tokens[-1].start) if tokens else 0
    start = next((place for place, each in enumerate(tokens) if each.end > last_line), 0)
    if sum(map(texts[:start].count, _CLOSING)) == sum(map(texts[:start].count, _CLOSING.values())):
        line = tokens[start:]
        if len(line) == 1 or all(each.kind != "word" or each.text in _PLAIN_WORDS for each in line):
            yield start


def _expression(code: str, tokens: Sequence[Token], start: int) -> Sequence[Token]:
    """Gives the tokens up to the end of the statement, or of the enclosing brackets."""
    depth, end = 0, start
    for end in range(start, len(tokens) + 1):
        if end == len(tokens):
            break
        token = tokens[end]
        is_new_line = end > start and "\n" in code[tokens[end - 1].end : token.start] and token.kind == "word"
        if not depth and (token.text in (*_CLOSING.values(), ";") or is_new_line):
            break
        depth += (token.text in _CLOSING) - (token.text in _CLOSING.values())
    return tokens[start:end]


def _only_value(code: str, tokens: Sequence[Token], name: str) -> Sequence[Token]:
    """Gives what a variable was set to, if nothing else is done with it."""
    uses = [place for place, each in enumerate(tokens) if each.text == name]
    is_set = len(uses) > 1 and tokens[uses[0] + 1].text == "="
    is_changed = any(each.text in "=+-*/.[" for use in uses[1:] for each in tokens[use + 1 : use + 2])
    return _expression(code, tokens, uses[0] + 2) if is_set and not is_changed else []


def _in_expression(tokens: Sequence[Token]) -> Iterator[Answer]:
    keys = {place for place, (_, after) in enumerate(pairwise(tokens)) if after.text == ":"}
    values = [each for place, each in enumerate(tokens) if place not in keys]
    is_literal = all(each.text in _PLAIN_WORDS for each in values if each.kind == "word")
    is_literal &= not any(each.text in "*/%+" for each in values if each.kind == "sign")
    in_calls: list[bool] = []
    for place, token in enumerate(tokens):
        before, after = (tokens[at].text if 0 <= at < len(tokens) else "" for at in (place - 1, place + 1))
        if token.text in _CLOSING:
            in_calls.append(bool(before) and (before[-1].isalnum() or before in ")]"))
        elif token.text in _CLOSING.values() and in_calls:
            in_calls.pop()
        elif place in keys or any(in_calls):
            continue
        elif token.kind == "string" and (
            not is_literal or ((before == "f" or token.text[0] == "`") and _FIELD.search(token.text))
        ):
            yield from _numbers(_FIELD.sub(lambda field: " " * len(field[0]), token.text), token.start)
        elif token.kind == "string" and token.content:
            yield Answer(token.start - (before in ("f", "r", "u")), token.end)
        elif (token.kind == "number" and (is_literal or (before == ":" and after in (",", "}")))) or (
            len(tokens) == 1 and token.text.lower() in ("true", "false")
        ):
            yield Answer(token.start - (before == "-" and tokens[place - 1].end == token.start), token.end)


def _numbers(text: str, offset: int) -> Iterator[Answer]:
    """Finds the figures in the fixed part of a sentence whose other parts the program computes."""
    for each in re.finditer(r"(?<![\w%.\\])\d++(?:[.,]\d++)*+(?!\w)", text):
        yield Answer(offset + each.start(), offset + each.end(), True)
