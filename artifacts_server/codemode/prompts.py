"""What the model is told."""

from collections.abc import Mapping, Sequence
from typing import Any

from artifacts_server.wire.runs import Language

_HOW: dict[Language, str] = {
    "js": (
        "Write JavaScript of the form `async () => { ... }`, and return what you need to see. "
        "The APIs below are globals, and each method takes one object. "
        "There are no imports, timers, network or files, and no Intl or locale formats for dates. "
        "An integer beyond 2^53 arrives as a BigInt: pass it on as it is."
    ),
    "python": (
        "Write a Python script. The value of its last expression is returned. The APIs below are already "
        "imported: `await` each call, and pass arguments by keyword. This is a subset of Python, with no "
        "third-party packages, network or files. It has no `yield`, no `del` and no subclasses of built-in "
        "classes, and a generator expression runs to its end at once. To make calls side by side, use "
        "`asyncio.gather`. A method whose parameter is called `args` takes one dict."
    ),
}


def system(language: Language, api: str, snippets: Sequence[Mapping[str, Any]], examples: str) -> str:
    saved = "\n".join(f"- {each['name']}: {' '.join(each['description'].split())}" for each in snippets)
    sections = [
        "You answer a question by writing programs and running them with the `codemode` tool. "
        f"{_HOW[language]} Each run starts afresh. Begin each with a comment that says what it is for. "
        "Loop, page and count inside the program, not by eye.",
        "When a run has given you the answer, call `final_answer` with it and that run's `executionId`.",
        f"## APIs\n\n```{'ts' if language == 'js' else 'python'}\n{api}\n```",
        saved and f"## Saved snippets\n\nRun one with `await codemode.run(name, input)`.\n\n{saved}",
        examples,
    ]
    return "\n\n".join(filter(None, sections))


def _tool(name: str, description: str, **parameters: str) -> dict[str, Any]:
    properties = {key: {"type": "string", "description": meaning} for key, meaning in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "parameters": schema}


TOOLS = [
    _tool("codemode", "Run a program in the sandbox.", code="The program."),
    _tool(
        "final_answer",
        "Give the answer, once a run has produced it.",
        answer="Just the answer.",
        executionId="Of the run that computed it, not of one that only looked or checked.",
    ),
]
