"""What differs between the coding agents: where their hooks are set, and how each tells of a failed call."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from artifacts_server.wire import command_outputs

Event = Mapping[str, Any]

SESSION_END = "SessionEnd"
TAIL_BYTES = 2 << 20


class Agent(NamedTuple):
    title: str
    home_variable: str
    folder: str
    """Its folder in the user's home, which `home_variable` replaces unless `is_in_home` is set."""
    file: str
    question: str
    """The event of a question. `after_call` and `turn_end` name events too."""
    after_call: str
    turn_end: str
    error_in: Callable[[Event], str]
    budget: int
    """The most characters that the agent passes on to its model as they are."""
    timeout_unit: int = 1
    """How many of the units of a hook's `timeout` make a second."""
    is_in_home: bool = False
    next_step: str = "Start a new session for the hooks to take effect."

    def settings_file(self) -> Path:
        stated = os.environ.get(self.home_variable)
        if stated and not self.is_in_home:
            return Path(stated, self.file)
        return Path(stated or Path.home(), self.folder, self.file)


def _claudes_error(event: Event) -> str:
    return "" if event.get("is_interrupt") else str(event.get("error") or "")


def _codexs_error(event: Event) -> str:
    """Looks the call up at the end of the session's file, since the event does not say whether it failed."""
    call_id, printed = str(event.get("tool_use_id")), event.get("tool_response")
    output = printed if isinstance(printed, str) else json.dumps(printed)
    with Path(event["transcript_path"]).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = [line for line in file if json.dumps(call_id).encode() in line]
    for line in reversed(lines):
        with suppress(ValueError, LookupError, AttributeError):
            payload = json.loads(line)["payload"]
            if (item := payload.get("item", payload)).get("exit_code") or item.get("status") == "failed":
                return str(command_outputs.with_exit_code(output, item.get("exit_code")))
    return ""


def _geminis_error(event: Event) -> str:
    response = event.get("tool_response") or {}
    content, error = response.get("llmContent"), response.get("error")
    printed, code = command_outputs.of_gemini(
        str(event.get("tool_name")), content if isinstance(content, str) else ""
    )
    if code:
        return str(command_outputs.with_exit_code(printed, code))
    return str((error.get("message") if isinstance(error, dict) else error) or "")


AGENTS = {
    "claude-code": Agent(
        title="Claude Code",
        home_variable="CLAUDE_CONFIG_DIR",
        folder=".claude",
        file="settings.json",
        question="UserPromptSubmit",
        after_call="PostToolUseFailure",
        turn_end="Stop",
        error_in=_claudes_error,
        budget=9500,
    ),
    "codex": Agent(
        title="Codex",
        home_variable="CODEX_HOME",
        folder=".codex",
        file="hooks.json",
        question="UserPromptSubmit",
        after_call="PostToolUse",
        turn_end="Stop",
        error_in=_codexs_error,
        budget=8000,
        next_step="Codex runs no hook until you trust it: start Codex, type /hooks, and trust these.",
    ),
    "gemini": Agent(
        title="Gemini CLI",
        home_variable="GEMINI_CLI_HOME",
        folder=".gemini",
        file="settings.json",
        question="BeforeAgent",
        after_call="AfterTool",
        turn_end="AfterAgent",
        error_in=_geminis_error,
        budget=9500,
        timeout_unit=1000,
        is_in_home=True,
    ),
}
