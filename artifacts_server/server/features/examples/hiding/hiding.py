"""Replacing people and answers with placeholders, one for each value, in the question and the code."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple

from ahocorasick_rs import AhoCorasick

from artifacts_server.common.readings import folded, readings
from artifacts_server.server.features.examples.hiding import (
    answers,
    identifiers,
    keys,
    literals,
    passwords,
    people,
    values,
    word_lists,
)
from artifacts_server.server.features.examples.hiding.literals import Literal, Token
from artifacts_server.wire.runs import Language

ANSWER = "<answer>"
# This bounds how much of the tools' results is looked through.
MOST_SEEN_VALUES = 20_000
MOST_BIRTHDAYS = 100

_SURROGATE = re.compile("[\ud800-\udfff]")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8}")
_PRINTED_FIELD = re.compile(r"""["'](\w{1,40})["']: ?["']([^"'\n]{1,200})["']""")
_SQL = re.compile(
    r"(?is)\s*(?:select\s.*\bfrom\s|with\s+(?:recursive\s+)?\w+\s+as\s*\(|insert\s+into\s|update\s+\S+\s+set\s"
    r"|delete\s+from\s|(?:create|alter)\s+table\s|pragma\s|describe\s+\S+\s*$)"
)
_NUMBER = re.compile(r"(?<![\w.])\d++(?:\.\d++)?(?!\w)")
_GROUPED_NUMBER = re.compile(r"(?<![\w.,])\d{1,3}(?:,\d{3})++(?:\.\d++)?(?!\w)")
_QUERY_VALUE = re.compile(r"[?&]\w+=([^\s&=+]++\+[^\s&=]++)")


class Program(NamedTuple):
    """One step's code, with the data that its author had seen and that it produced."""

    code: str
    language: Language
    seen: Sequence[Any] = ()
    """What its author had been shown by then: the results and the output of earlier steps."""
    returned: Sequence[Any] = ()
    """What its own calls returned."""
    answers: Set[str] = frozenset()
    """Its result, and the agent's answer, as text."""


class _Value(NamedTuple):
    kind: str
    identity: str
    spelling: str
    needs_its_case: bool


class Hiding:
    """The private values that all of an example's texts reveal, ready to be hidden in each text."""

    def __init__(self, questions: Sequence[str], programs: Sequence[Program], task: str = "") -> None:
        self._values: dict[str, _Value] = {}
        self._placeholders: dict[str, str] = {}
        self._code = "\n".join(each.code for each in programs)
        self._all = _lowered("\n".join([*questions, self._code]))
        read = [(each, literals.tokens(each.code, each.language)) for each in programs]
        found = [[*literals.literals(each.code, tokens)] for each, tokens in read]
        self._things = {folded(each.value.strip("%")) for own in found for each in own if _is_a_thing(each)}
        self._words = {token.text for _, tokens in read for token in tokens if token.kind == "word"}
        self._asked = _lowered("\n".join(questions))
        for program in programs:
            self._learn_from_results([*program.seen, *program.returned])
        for (program, tokens), own in zip(read, found, strict=True):
            self._learn_from_code(program, tokens, own)
        # A word of the code, such as a column in SQL, is no name where the question has it too.
        self._things |= {*map(folded, self._words)}
        for question in questions:
            self._learn_from_text(question, is_question=True)
        self._learn_from_task(task)
        self._learn_other_spellings("\n".join([*questions, self._code]))
        self._spellings = [*self._values]
        self._search = AhoCorasick(self._spellings) if self._values else None

    def _add(self, kind: str, value: str) -> None:
        if len(value := value.strip(" %")) < 2:
            return
        is_digits = kind in ("phone", "card", "number", "account")
        identity = "".join(filter(str.isdecimal, value)) if is_digits else folded(value)
        known = self._values.get(_lowered(value))
        kind, identity = known[:2] if known and " " not in value else (kind, identity)
        parts = re.split(r"[ ,]+", value) if kind == "person" else []
        for spelling in (
            value,
            folded(value),
            *(part for part in parts if len(part) > 2 or people.is_uncased(part)),
        ):
            # "Maria Price" must not take the column `price` with her.
            is_a_word = folded(spelling) in word_lists.load().common
            if spelling == value or not (
                is_a_word and (spelling.islower() or folded(spelling) in self._things)
            ):
                earlier = self._values.get(_lowered(spelling))
                if len(spelling) > 1 and (
                    not earlier or (spelling in parts and spelling != value and earlier.identity in identity)
                ):
                    self._values[_lowered(spelling)] = _Value(kind, identity, spelling, is_a_word)

    def _learn_other_spellings(self, text: str) -> None:
        birthdays = [each for each in self._values.values() if each.kind == "birthday"]
        for birthday in birthdays[:MOST_BIRTHDAYS]:
            for date in identifiers.other_spellings(birthday.spelling, text):
                self._values.setdefault(_lowered(date), birthday._replace(spelling=date))

    def _learn_from_text(self, text: str, *, is_question: bool = False, is_prose: bool = True) -> None:
        # A URL's query writes a space as a plus sign.
        for query in _QUERY_VALUE.findall(text) if "+" in text else ():
            self._learn_from_text(query.replace("+", " "), is_prose=False)
        for reading in readings(text):
            for kind, value in identifiers.find(reading.text, is_prose=is_prose):
                self._add(kind, value)
            for name in people.find(reading.text, is_question=is_question, things=self._things):
                self._add("person", name)

    def _learn_from_task(self, task: str) -> None:
        """Learns from a task's name, but not from a hash or a short number, which identifies nobody."""
        for kind, value in identifiers.find(_UUID.sub(" ", task), is_prose=False):
            if kind != "id" and (kind != "number" or len(value) > 8) and not task.isdecimal():
                self._add(kind, value)
        self._learn_from_text(re.sub(r"\S*@\S*|[\d_-]+", " ", task), is_prose=False)

    def _learn_from_results(self, results: Sequence[Any]) -> None:
        for key, value in islice(_leaves("", results), MOST_SEEN_VALUES):
            if (
                1 < len(value) < 300
                and _lowered(value) in self._all
                and (kind := values.private_kind(keys.kind_of(key), value))
            ):
                self._add(kind, value)

    def _learn_from_code(self, program: Program, tokens: Sequence[Token], found: Sequence[Literal]) -> None:
        seen = [*islice(_leaves("", program.seen), MOST_SEEN_VALUES)]
        fields, text = {key for key, _ in seen}, "\n".join(value for _, value in seen)
        numbers, answered = {*_NUMBER.findall(text)}, "\n".join(program.answers)
        # What a tool returned, the answer repeats and the question does not hold, is the answer's data.
        answer_data = {
            value
            for _, value in seen
            if len(value) > 2
            and value in answered
            and value not in fields
            and _lowered(value) not in self._asked
        }
        for each in found:
            key_kind = keys.kind_of(each.key) if each.key else keys.kind_of_argument(each.called)
            if (
                each.value in answer_data
                and not each.is_key
                and each.key
                and f"{each.key} = " in program.code
            ):
                self._add("value", each.value)
            if each.is_number:
                if kind := identifiers.kind_of_number(each.value) or values.private_kind(
                    key_kind, each.value
                ):
                    self._add(kind, each.value)
                elif each.value in numbers and values.is_a_figure(each.value):
                    self._add("value", each.value)
                continue
            self._learn_from_text(each.value, is_prose=each.value.count(" ") > 2 and "=" not in each.value)
            # A word of the code, such as a connector's name, is no person.
            if (
                not each.is_key
                and not self._is_tool(each.value)
                and (kind := values.private_kind(key_kind, each.value))
            ):
                self._add(kind, each.value)
            elif (
                not each.is_key
                and each.value not in fields
                and values.is_data(each.value, key_kind)
                and each.value in text
            ):
                self._add("value", each.value)
        self._learn_from_longer_strings(seen, {each.value for each in found if not each.is_number} - fields)
        for token in tokens:
            if token.kind == "comment":
                self._learn_from_text(token.text)
                for number in numbers.intersection(_NUMBER.findall(token.text)):
                    if values.is_a_figure(number):
                        self._add("value", number)
        self._learn_from_raw_code(program.code, numbers)

    def _learn_from_raw_code(self, code: str, seen_numbers: Set[str]) -> None:
        """Learns the values that span several tokens, or that reading the code as tokens would change."""
        for birthday in identifiers.birthdays_in_code(code):
            self._add("birthday", birthday)
        if grouped := _GROUPED_NUMBER.findall(code):
            figures = {float(each) for each in seen_numbers if values.is_a_figure(each)}
            for number in (each for each in grouped if float(each.replace(",", "")) in figures):
                self._add("value", number)
        for password in passwords.in_code(code):
            self._add("secret", password)
        # The backslashes of a Windows path may have been read as escapes.
        for folder in identifiers.HOME.findall(code):
            self._add("home", folder)
        # A quote in a regular expression can make a string look like code.
        for kind, value in identifiers.find(code, is_prose=False) if "@" in code else ():
            if kind == "email":
                self._add(kind, value)

    def _learn_from_longer_strings(self, seen: Iterable[tuple[str, str]], strings: Set[str]) -> None:
        """Learns what the code copied from a result into a longer string, such as a URL or a message."""
        # A query names tables and columns, and its values are strings of their own.
        text = "\n".join(each for each in strings if not _SQL.match(each))
        for key, value in seen:
            is_inside = 3 < len(value) < 300 and value not in strings and value in text
            if is_inside and (
                values.is_a_figure(value)
                if _NUMBER.fullmatch(value)
                else values.is_data(value, keys.kind_of(key))
            ):
                self._add("value", value)

    def _is_tool(self, word: str) -> bool:
        return word in self._words and bool(re.search(rf"(?<![\w$]){re.escape(word)}[.(]", self._code))

    def _places(self, text: str) -> list[tuple[int, int, _Value]]:
        """Finds the values in a text. Where two overlap, the first and longest stands for both."""
        found = []
        for reading in readings(text) if self._search else ():
            assert self._search
            for number, start, end in self._search.find_matches_as_indexes(
                _lowered(reading.text), overlapping=True
            ):
                value = self._values[self._spellings[number]]
                is_same = not value.needs_its_case or reading.text[start:end] == value.spelling
                # MySQL takes its password straight after the option's letter.
                begins = _is_edge(reading.text, start) or (
                    value.kind == "secret" and reading.text.endswith(" -p", 0, start)
                )
                if is_same and begins and _is_edge(reading.text, end):
                    found.append((*reading.in_source(start, end), value))
        places: list[tuple[int, int, _Value]] = []
        for start, end, value in sorted(found, key=lambda each: (each[0], -each[1])):
            if places and start < places[-1][1]:
                places[-1] = places[-1][0], max(end, places[-1][1]), places[-1][2]
            else:
                places.append((start, end, value))
        return places

    def _placeholder(self, value: _Value) -> str:
        if value.identity not in self._placeholders:
            count = sum(each.startswith(f"{value.kind}_") for each in self._placeholders.values())
            self._placeholders[value.identity] = f"{value.kind}_{count + 1}"
        return self._placeholders[value.identity]

    def text(self, text: str) -> str:
        """Replaces each private value in a text with its placeholder."""
        return _edited(
            text, [(start, end, f"<{self._placeholder(each)}>") for start, end, each in self._places(text)]
        )

    def hides_key(self, key: str, *, is_repeated: bool, is_in_a_tally: bool) -> bool:
        """Says whether a key in a tool's result is data. One that several records have is usually a field.

        A tally has only numbers, and its keys are often names that no list knows.
        """
        is_a_name = people.is_known(key)
        if self._places(key) or any(identifiers.find(key, is_prose=False)) or values.is_data(key, keys.THING):
            return True
        if is_a_name and " " in key:
            return True
        if is_repeated or re.search(rf"\b{re.escape(key)}\b", self._code):
            return False
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key))
        is_unknown = (
            len(key) > 3 and "_" not in key and not any(people.looks_english(folded(word)) for word in words)
        )
        return (
            is_a_name
            or people.is_joined_name(key)
            or not any(map(str.isalpha, key))
            or (is_in_a_tally and is_unknown)
        )

    def code(self, program: Program) -> str:
        """Hides the values and the answers, so that the code still parses."""
        code, tokens = program.code, literals.tokens(program.code, program.language)
        edits = [
            (start, end, ANSWER if is_inside else f'"{ANSWER}"')
            for start, end, is_inside in {*answers.find(code, tokens, program.answers)}
        ]
        starts, whole = (
            [each.start for each in tokens],
            [(start, end) for start, end, text in edits if text != ANSWER],
        )
        answer_texts = {code[start:end].strip("\"'`") for start, end in whole} | program.answers
        for answer in (
            each for each in answer_texts if 1 < len(each) < 200 and _lowered(each) not in self._asked
        ):
            found = re.compile(rf"(?<![\w.]){re.escape(answer)}(?!\w)")
            for comment in (token for token in tokens if token.kind == "comment" and answer in token.text):
                edits += [(*each.span(), ANSWER) for each in found.finditer(code, comment.start, comment.end)]
        for start, end, value in self._places(code):
            if any(first <= start and end <= last for first, last in whole):
                continue
            token, name = tokens[max(0, bisect_right(starts, start) - 1)], self._placeholder(value)
            if token.kind == "number":
                edits.append((token.start, max(end, token.end), f'"<{name}>"'))
            elif token.kind == "comment" or (
                token.kind == "string" and not _is_in_a_field(code, token, start)
            ):
                edits.append((start, min(end, token.end - (token.kind == "string")), f"<{name}>"))
            elif token.kind == "string" or not self._is_tool(token.text) or f"{token.text} = " in self._code:
                edits.append((start, end, name))
        return _edited(code, edits)


def _edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda each: (each[0], -each[1], each[2] == ANSWER)):
        if start >= position:
            pieces += [text[position:start], replacement]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _is_in_a_field(code: str, string: Token, place: int) -> bool:
    """Says whether a place is in the code between the braces of an f-string or a template."""
    before = code[string.start + 1 : place]
    opened = before.rpartition("${" if string.text[0] == "`" else "{")
    is_template = literals.is_template(code, string)
    return (
        is_template and bool(opened[1]) and "}" not in opened[2] and not sum(map(opened[2].count, "\"'")) % 2
    )


def _lowered(text: str) -> str:
    """Lowers a text without changing its length."""
    return _SURROGATE.sub("\ufffd", text).replace("İ", "i").lower()


def _is_edge(text: str, place: int) -> bool:
    """Says whether a value may begin or end here. It may in `mariaBalance`, and in Chinese."""
    before, after = text[place - 1 : place] if place else "", text[place : place + 1]
    if before.isdecimal() or after.isdecimal():
        is_a_fraction = re.search(r"\d\.$", text[max(0, place - 2) : place]) and after.isdecimal()
        is_cut = before.isdecimal() and re.match(r"\.?\d", text[place : place + 2])
        return not (is_a_fraction or is_cut)
    is_in_a_word = before.lower() != before.upper() and after.lower() != after.upper()
    return not is_in_a_word or (before.islower() and after.isupper())


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields each string and number of a JSON value, with its nearest key."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(str(name), each)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(key, each)
    elif value is not None and not isinstance(value, bool):
        yield key, str(value)
        yield from _PRINTED_FIELD.findall(value) if isinstance(value, str) else ()


def _is_a_thing(literal: Literal) -> bool:
    return literal.is_key or (bool(literal.key) and keys.kind_of(literal.key) == keys.THING)
