"""Recognising an answer which says that the agent has none."""

import re
from collections.abc import Sequence

from artifacts_server.common.readings import folded
from artifacts_server.server.features.examples.hiding import answers, literals
from artifacts_server.server.features.examples.steps import RecordedStep

# An answer that says so only later has usually answered first.
OPENING_CHARACTERS = 200

_VERBS = "|".join(
    "find locate determine answer retrieve access get obtain complete compute calculate help assist provide "
    "do tell say fetch figure solve identify verify confirm proceed continue finish perform fulfil fulfill "
    "process look check work connect reach".split()
)
# The subject must be the agent itself. "3 customers were unable to pay" is an answer.
_SUBJECT = (
    r"(?:\b(?:i|we)(?: am|'m| was| were| are| have|'ve| have been| still| really)? |(?:^|[.,:!] )(?:but )?)"
)
_PHRASES = (
    rf"{_SUBJECT}(?:(?:can|could|did|do)(?: ?not|n'?t)|can'?t|failed to) (?:seem to )?(?:{_VERBS})\b",
    rf"{_SUBJECT}(?:unable|not able|(?:was|were|have)n'?t (?:been )?able|not been able) to\b",
    r"(?:can|could)(?: ?not|n'?t|'t) be (?:found|determined|answered|retrieved|computed)",
    r"\bit(?: is|'s| was) (?:not |im)possible to (?:find|determine|answer|tell|say|compute)",
    r"\b(?:i|we) (?:can ?not|can'?t|could ?not|couldn'?t|give up|gave up|have no (?:idea|way|access|tool))\b",
    r"\b(?:i|we) (?:do not|don'?t) (?:know|have (?:access|enough|the|any|a tool|that|this|permission))\b",
    r"\bi(?: am|'m) not sure\b",
    rf"\b(?:i|we) [^.]{{1,60}} (?:and|but) (?:(?:can|could)(?: ?not|n?'?t)|(?:am|are|was|were) unable to) "
    rf"(?:{_VERBS})\b",
    r"\b(?:i|we) (?:(?:was|were)(?: un| not |n'?t )successful|need more (?:information|details|context))",
    rf"\b(?:no way for me|(?:i|we) (?:do not|don'?t) see (?:a|any) way) to (?:{_VERBS})\b|\bso i stopped\b",
    r"^\W*(?:(?:the|this|your) )?(?:task|request) (?:failed|(?:can|could)(?: ?not|n'?t|'t) be \w+ed)\b",
    r"\b(?:not enough|insufficient|no) (?:information|data) (?:to|is|was|available|found)\b",
    r"\b(?:information|data|answer) (?:(?:is|was) (?:not |un)available|does(?: not|n'?t) exist)",
    r"^\W*(?:error ?:|giving up|an error occurred|agent stopped|reached (?:the )?max|max\w* (?:steps|iter))",
    r"^\W*(?:unknown|n/a|not (?:available|sure)|(?:\w+ ){0,3}not found|failed|(?:i am |i'm )?sorry"
    r"|no (?:answer|idea|data|information|results?|matches|such \w+)(?: (?:was |were )?found)?"
    r"|(?:not enough|insufficient) (?:information|data))\W*$",
    r"\b(?:konnte|kann) (?:\w+ ){0,6}(?:nicht|keine?\w*) (?:\w+ ){0,4}(?:finden|ermitteln|beantworten|helfen)"
    r"|ich weiss (?:es |das )?nicht|^keine ergebnisse",
    r"je (?:n'ai pas (?:pu|trouve|reussi)|ne (?:peux|sais|trouve) pas)|^impossible de",
    r"\bno (?:lo |la )?(?:pude|puedo|he podido|encontre|se pudo)\b|^no lo se",
    r"\bnao (?:consegui|consigo|sei|encontrei|foi possivel)\b|\bnon (?:sono riuscit|riesco|ho trovato|lo so)",
    r"\bik (?:kon|kan) (?:\w+ ){0,4}niet (?:vinden|beantwoorden)|\bnie (?:udalo sie|wiem|moge|znalazl)",
    r"\bне (?:удалось|могу|смог|знаю|нашел|нашла)",
    r"无法|無法|找不到|未能|不知道|没有找到|未找到",
    r"見つかりませ|見つけられ|[わ分]かりませ|[でて]きませんでした",
    r"찾을 수 없|찾지 못|모르겠|알 수 없",
)
# Folding would turn \W into \w.
_GIVING_UP = re.compile(folded("|".join(_PHRASES).replace("\\W", "[^\\w]")))


def is_given_up(stated: Sequence[str], last: RecordedStep) -> bool:
    """Says whether the agent gave up, by its stated answer or else by its last step's result or code."""
    result = last.outcome.get("result")
    if isinstance(result, dict) and len(result) == 1 and result.keys() <= {"answer", "error", "message"}:
        result = "Error: " if result.get("error") else next(iter(result.values()))
    said = [*filter(None, stated)] or ([result] if isinstance(result, str) else _literal_answers(last))
    return any(
        _GIVING_UP.search(folded(each[:OPENING_CHARACTERS].replace("’", "'")).strip()) for each in said
    )


def _literal_answers(step: RecordedStep) -> list[str]:
    """Gives the literal answers of a program that always ends in them."""
    code = step.code or ""
    if step.outcome.get("result") is not None or len(re.findall(r"final_answer\(|\breturn\b", code)) > 1:
        return []
    found = answers.find(code, literals.tokens(code, step.language or "js"), ())
    return [code[start:end].strip("\"'`") for start, end, _ in found]
