"""Telling a code execution from any other tool, and reading its code and its outcome."""

import re
from typing import Any

import msgspec

from artifacts_server.traces.spans import Span, fields, objects, parsed, text
from artifacts_server.wire.runs import Language

Record = dict[str, Any]

ANSWERING = "final_answer"
"""The tool through which smolagents ends a run. It is no call of the run's."""

_RUNS_CODE = re.compile(
    r"(?:\b|_)(?:(?:run|exec|execute|eval)_?(?:code|python|py|javascript|js|typescript|script)"
    r"|code_?(?:mode|execution|executor|interpreter)|python(?:_interpreter|_repl)?)\Z"
)
_ONLY_HANDLES_CODE = re.compile("write|save|store|create|edit|review|lint|format|explain|check|search|analy")
# A postcode or a voucher's code has none of these.
_PROGRAM_SIGNS = re.compile(r"[(=\n]| [-+*/] ")
_SIGNS: dict[Language, re.Pattern[str]] = {
    "js": re.compile(r"=>|===|\b(?:const|let|var) \w+ =|\bfunction\b[^\n(]{0,80}\(|console\.log|(?m:;$|^//)"),
    "python": re.compile(r"\bprint\(|\b(?:None|True|False)\b|(?m:^(?:def|from|#) |^import \w+$|:$)"),
}
_LANGUAGE_NAMES: dict[Language, re.Pattern[str]] = {
    "python": re.compile(r"python|(?:\b|_)py\Z"),
    "js": re.compile(r"(?:java|type)script|(?:\b|_)(?:js|ts)\Z"),
}
# A model is stopped at the closing tag, which is therefore often missing.
_TAGGED = re.compile(r"<code>(.*?)(?:</code>|\Z)", re.DOTALL)
_FENCED = re.compile(r"```(?:python|py)(.*?)(?:\n```|\Z)", re.DOTALL)
_OUTPUT_FOLLOWS = "Last output from code snippet:\n"


def is_execution(tool: str, args: Any) -> bool:
    """Guesses from a tool's name and arguments whether the call runs code."""
    name, code = tool.lower().replace("-", "_"), fields(args).get("code")
    if _RUNS_CODE.search(name):
        return args is msgspec.UNSET or isinstance(args, str) or isinstance(code, str)
    return isinstance(code, str) and bool(_PROGRAM_SIGNS.search(code)) and not _ONLY_HANDLES_CODE.search(name)


def of_tool(span: Span) -> Record:
    """Makes the record of a tool's span that ran code. The code is empty in a trace without content."""
    code = span.args if isinstance(span.args, str) else text(fields(span.args).get("code"))
    record: Record = {"code": code, "language": _language(span, code), "status": "completed"}
    if span.error:
        return record | {"status": "error", "error": span.error}
    return record if span.result is msgspec.UNSET else record | _outcome(span.result)


def _language(span: Span, code: str) -> Language:
    for stated in (text(fields(span.args).get("language")), span.name):
        for language, name in _LANGUAGE_NAMES.items():
            if name.search(stated.lower()):
                return language
    in_js, in_python = (len(signs.findall(code)) for signs in _SIGNS.values())
    is_js = in_js > in_python if in_js != in_python else span.language in ("nodejs", "webjs")
    return "js" if is_js else "python"


def _outcome(result: Any) -> Record:
    members = fields(result)
    if fields(members.get("metadata")).get("code_mode") and "return_value" in members:
        return outcome_of_run_code(members["return_value"])
    if "executionId" in members and members.get("status") in (
        "completed",
        "error",
    ):  # From @cloudflare/codemode.
        outcome: Record = {name: members[name] for name in ("status", "result") if name in members}
        outcome |= {"error": text(members["error"])} if members.get("error") else {}
        outcome |= {"logs": [*map(text, members["logs"])]} if isinstance(members.get("logs"), list) else {}
        return outcome | {"log": objects(members.get("calls"))}
    if members.get("isError") is True:
        return {"status": "error", "error": text(members.get("content"))}
    return {"result": result}


def outcome_of_run_code(returned: Any) -> Record:
    """Reads a result of pydantic-ai's CodeMode, which puts what was printed beside it. {} means neither."""
    members = fields(returned)
    if isinstance(members.get("output"), str) and members.keys() <= {"output", "result"}:
        return {"logs": lines(members["output"])} | (
            {"result": members["result"]} if "result" in members else {}
        )
    return {"result": returned}


def lines(printed: str) -> list[str]:
    return printed.removesuffix("\n").split("\n")


def in_reply(model: Span) -> str:
    """Finds the code that a smolagents CodeAgent takes from its model's reply."""
    if model.calls_tools:
        return ""
    if isinstance(code := fields(parsed(model.answer)).get("code"), str):
        return code
    blocks = _TAGGED.findall(model.answer) or _FENCED.findall(model.answer)
    return "\n\n".join([block.strip() for block in blocks])


def is_tagged(model: Span) -> bool:
    """Says whether a model replied with a `<code>` block, and called no tool."""
    return "<code>" in model.answer and not model.calls_tools


def of_step(span: Span, code: str) -> Record:
    """Makes the record of a smolagents step."""
    printed, returned = observations(text(span.result))
    record: Record = {"code": code, "language": "python", **({"logs": printed} if printed else {})}
    if span.error:
        return record | {"status": "error", "error": span.error}
    return (
        record | {"status": "completed"} | ({} if returned in ("", "None") else {"result": parsed(returned)})
    )


def observations(observed: str) -> tuple[list[str], str]:
    """Splits a smolagents step's output into the lines that it printed, and its value as text."""
    before, found, returned = observed.removeprefix("Execution logs:\n").rpartition(_OUTPUT_FOLLOWS)
    printed = before if found else returned
    return lines(printed) if printed else [], returned if found else ""
