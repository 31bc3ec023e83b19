"""Spelling a failed command's output alike for every coding agent, in its files and in its hooks."""

import re
from typing import Any

_UNTRUSTED = re.compile(r"\A<untrusted_context>\n(.*)\n</untrusted_context>\s*\Z", re.DOTALL)
_GEMINI_SHELL = re.compile(
    r"(?ms)^(?:Output|Stdout): (.*?)"
    r"((?:\n(?:Error|Exit Code|Signal|Background PIDs|Process Group PGID): [^\n]*)*)\s*\Z"
)
_GEMINI_CODE = re.compile(r"\nExit Code: (-?\d{1,10})\b")


def with_exit_code(output: Any, code: Any) -> Any:
    """Puts an exit code other than 0 first, as Claude Code does."""
    return f"Exit code {code}\n{output}".rstrip() if code else output


def of_gemini(tool: str, output: str) -> tuple[str, int]:
    """Gives what a tool of Gemini CLI returned, without its wrapping, and a command's exit code."""
    output = _UNTRUSTED.sub(r"\1", output)
    if tool != "run_shell_command" or not (parts := _GEMINI_SHELL.search(output)):
        return output, 0
    stated = _GEMINI_CODE.search(parts[2])
    return "" if parts[1] == "(empty)" else parts[1], int(stated[1]) if stated else 0
