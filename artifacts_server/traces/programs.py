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
    name, code = tool.lower().replace("-", "_"), fields(args).get("code")
    if _RUNS_CODE.search(name):
        return args is msgspec.UNSET or isinstance(args, str) or isinstance(code, str)
    return isinstance(code, str) and bool(_PROGRAM_SIGNS.search(code)) and not _ONLY_HANDLES_CODE.search(name)


def of_tool(span: Span) -> Record:
    """Its code is empty where the trace was made without content."""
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
    told = fields(result)
    if fields(told.get("metadata")).get("code_mode") and "return_value" in told:
        return outcome_of_run_code(told["return_value"])
    if "executionId" in told and told.get("status") in ("completed", "error"):  # From @cloudflare/codemode.
        outcome: Record = {name: told[name] for name in ("status", "result") if name in told}
        outcome |= {"error": text(told["error"])} if told.get("error") else {}
        outcome |= {"logs": [*map(text, told["logs"])]} if isinstance(told.get("logs"), list) else {}
        return outcome | {"log": objects(told.get("calls"))}
    if told.get("isError") is True:
        return {"status": "error", "error": text(told.get("content"))}
    return {"result": result}


def outcome_of_run_code(returned: Any) -> Record:
    """pydantic-ai's CodeMode puts what was printed beside the result, and gives {} where there is neither."""
    told = fields(returned)
    if isinstance(told.get("output"), str) and told.keys() <= {"output", "result"}:
        return {"logs": lines(told["output"])} | ({"result": told["result"]} if "result" in told else {})
    return {"result": returned}


def lines(printed: str) -> list[str]:
    return printed.removesuffix("\n").split("\n")


def in_reply(model: Span) -> str:
    """The code that a smolagents CodeAgent takes from its model's reply."""
    if model.calls_tools:
        return ""
    if isinstance(code := fields(parsed(model.answer)).get("code"), str):
        return code
    blocks = _TAGGED.findall(model.answer) or _FENCED.findall(model.answer)
    return "\n\n".join([block.strip() for block in blocks])


def is_tagged(model: Span) -> bool:
    return "<code>" in model.answer and not model.calls_tools


def of_step(span: Span, code: str) -> Record:
    printed, returned = observations(text(span.result))
    record: Record = {"code": code, "language": "python", **({"logs": printed} if printed else {})}
    if span.error:
        return record | {"status": "error", "error": span.error}
    return (
        record | {"status": "completed"} | ({} if returned in ("", "None") else {"result": parsed(returned)})
    )


def observations(observed: str) -> tuple[list[str], str]:
    """What a smolagents step printed, and its value as text."""
    before, found, returned = observed.removeprefix("Execution logs:\n").rpartition(_OUTPUT_FOLLOWS)
    printed = before if found else returned
    return lines(printed) if printed else [], returned if found else ""
