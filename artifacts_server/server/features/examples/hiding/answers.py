"""Finding the literals that a program hands back as its answer."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from artifacts_server.server.features.examples.hiding.literals import Token

# These bound the work on a program that is nothing but answers.
MOST_ANSWERS, LONGEST_ANSWER = 100, 5000

_ANSWERS = re.compile(r"(?i)(?:(?:submit|final|give|provide)_?)+answer")
_PRINTING = ("print", "log")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_CONSTANTS = frozenset("True False None true false null f r u".split())
# They only convert what they are given. The first argument is the value, and any other is an option.
_CONVERTING = frozenset(
    "str int float bool round list tuple set Decimal dumps stringify String Number resolve join".split()
)
_PLAIN_WORDS = _CONSTANTS | _CONVERTING | {"dict", "json", "JSON", "Promise", "Math"}
_FIELD = re.compile(r"\$?\{([^{}]*+)\}")


class Answer(NamedTuple):
    """The place of a literal answer in a program's code."""

    start: int
    end: int
    is_inside_a_string: bool = False


def find(code: str, listed: Sequence[Token], given: Container[str]) -> Iterator[Answer]:
    """Finds the answers. The texts in `given` count as such wherever they are returned or printed."""
    tokens = [each for each in listed if each.kind != "comment"]
    handed_back = [*_handed_back(code, tokens, given)]
    inside = {token.start for expression in handed_back for token in expression}
    uses = defaultdict(list)
    for place, token in enumerate(tokens):
        if token.kind == "word" and token.start not in inside:
            uses[token.text].append(place)
    for expression in handed_back:
        yield from _literals(expression)
    for name in {name for expression in handed_back for name in _variables(expression)}:
        if _is_literal(value := _only_value(code, tokens, uses[name])):
            yield from _literals(value)


def _handed_back(code: str, tokens: Sequence[Token], given: Container[str]) -> Iterator[Sequence[Token]]:
    """Yields the expressions that a program returns, prints or passes on as its answer."""
    texts = [each.text for each in tokens]
    last = next((place for place in reversed(range(len(texts))) if texts[place] not in ")};"), 0)
    verbs = [
        place
        for place, text in enumerate(texts[:-1])
        if text in ("return", *_PRINTING) or _ANSWERS.fullmatch(text)
    ]
    for place in verbs[-MOST_ANSWERS:]:
        verb = texts[place]
        if verb == "return" or texts[place + 1] == "(":
            expression = _expression(code, tokens, start := place + 1 + (verb != "return"))
            is_last = start + len(expression) > last and not (verb == "return" and "def" in texts[:place])
            is_given = len(expression) == 1 and expression[0].content in given
            if _ANSWERS.fullmatch(verb) or is_last or is_given:
                yield expression
    for name, sign, value in zip(texts, texts[1:], tokens[2:], strict=False):
        if name == "answer" and sign in "=:" and value.kind != "word" and value.content in given:
            yield [value]
    if texts[:4] == ["async", "(", ")", "=>"] and texts[4:5] != ["{"]:
        yield _expression(code, tokens, 4)
    # A last line that is an expression is the result, in a REPL.
    last_line = code.rfind("\n", 0, tokens[-1].start) if tokens else 0
    start = next((place for place, each in enumerate(tokens) if each.end > last_line), 0)
    is_outside = sum(map(texts[:start].count, _CLOSING)) == sum(map(texts[:start].count, _CLOSING.values()))
    line = tokens[start:]
    if is_outside and (len(line) == 1 or (_is_literal(line) and texts[start + 1 : start + 2] != ["="])):
        yield line


def _expression(code: str, tokens: Sequence[Token], start: int) -> Sequence[Token]:
    """Gives the tokens up to the end of the statement, or of the enclosing brackets."""
    depth = 0
    for end, token in enumerate(tokens[start : start + LONGEST_ANSWER], start):
        is_new_line = end > start and "\n" in code[tokens[end - 1].end : token.start] and token.kind == "word"
        if not depth and (token.text in (*_CLOSING.values(), ";") or is_new_line):
            return tokens[start:end]
        depth += (token.text in _CLOSING) - (token.text in _CLOSING.values())
    return tokens[start : start + LONGEST_ANSWER]


def _only_value(code: str, tokens: Sequence[Token], uses: Sequence[int]) -> Sequence[Token]:
    """Gives what a variable was set to, if it is otherwise at most printed."""
    if not uses or any(tokens[use - 2].text not in _PRINTING for use in uses[1:]):
        return []
    after = [each.text for each in tokens[uses[0] + 1 : uses[0] + 4]]
    skipped = 4 if after[::2] == [":", "="] else 2 if after[:1] == ["="] else 0
    return _expression(code, tokens, uses[0] + skipped) if skipped else []


def _values(tokens: Sequence[Token]) -> Iterator[tuple[str, Token, str]]:
    """Yields what an expression hands on as it is, each between its neighbours' texts."""
    # For each open bracket, the function that it calls, and whether its value is handed on.
    brackets: list[tuple[str, bool]] = []
    for place, token in enumerate(tokens):
        before, after = (tokens[at].text if 0 <= at < len(tokens) else "" for at in (place - 1, place + 1))
        if token.text in _CLOSING:
            is_call = bool(before) and (before[-1].isalnum() or before in ")]")
            # A tool may be named `list` too.
            is_method = tokens[place - 2].text == "." and before in ("list", "set", "resolve")
            brackets.append((before, not is_call or (before in {*_CONVERTING, "dict"} and not is_method)))
        elif token.text in _CLOSING.values():
            del brackets[-1:]
        elif token.text == "," and brackets and brackets[-1][0] in _CONVERTING:
            brackets[-1] = "", False
        elif (
            token.kind != "sign"
            and after not in (":", "=", ".", "(", "[")
            and all(each for _, each in brackets)
        ):
            yield before, token, after


def _variables(expression: Sequence[Token]) -> Iterator[str]:
    for before, token, after in _values(expression):
        if token.kind == "word" and {before, after}.isdisjoint("*/%-.<>"):
            yield token.text
        elif token.kind == "string":
            yield from (field.partition(":")[0].strip() for field in _FIELD.findall(token.text))


def _is_literal(tokens: Sequence[Token]) -> bool:
    values = [*(each for each, after in pairwise(tokens) if after.text not in ":="), *tokens[-1:]]
    operators = "*/%" if any(each.kind == "string" for each in values) else "*/%+"
    is_computed = any(each.text in operators for each in values if each.kind == "sign")
    return not is_computed and all(each.text in _PLAIN_WORDS for each in values if each.kind == "word")


def _literals(expression: Sequence[Token]) -> Iterator[Answer]:
    is_literal, signed = _is_literal(expression), {each.end for each in expression if each.text == "-"}
    for before, token, after in _values(expression):
        is_template = (before == "f" or token.text[0] == "`") and _FIELD.search(token.text)
        is_a_field = before in (":", "=") and after in (",", "}", ")")
        if token.kind == "string" and (is_template or not (is_literal or is_a_field)):
            yield from _numbers(_FIELD.sub(lambda field: " " * len(field[0]), token.text), token.start)
        elif token.kind == "string" and token.content:
            yield Answer(token.start - (before in ("f", "r", "u")), token.end)
        elif (token.kind == "number" and (is_literal or is_a_field)) or (
            len(expression) == 1 and token.text.lower() in ("true", "false")
        ):
            yield Answer(token.start - (token.start in signed), token.end)


def _numbers(text: str, offset: int) -> Iterator[Answer]:
    """Finds the figures in the fixed part of a sentence whose other parts the program computes."""
    for each in re.finditer(r"(?<![\w%.\\])\d++(?:[.,]\d++)*+(?!\w)", text):
        yield Answer(offset + each.start(), offset + each.end(), True)
