"""Anthropic Messages transcripts as execution records: one for each use of the code execution tool."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from artifacts_server.audit.findings import checked
from artifacts_server.client import ArtifactsError
from artifacts_server.wire import js_json
from artifacts_server.wire.runs import DIRECT, SANDBOX_TRAILER
from artifacts_server.wire.vocabulary import TOOLS

Record = dict[str, Any]

NO_CODE = "# The model called its tools directly, and ran no code."
INTENT_CHARACTERS = 200
BASH = "bash"

_CODE_FIELDS = {"code_execution": "code", "bash_code_execution": "command"}


class _Caller(BaseModel):
    # The SDK has "direct", and a dated name for each version of the code execution tool.
    type: str = Field(pattern=r"^(direct|code_execution_[0-9]{8})$")
    tool_id: str = ""


class _Block(BaseModel):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    server_name: str = TOOLS
    input: Any = None
    caller: _Caller | None = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None
    status: str | None = None


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class _Message(BaseModel):
    role: str
    content: Annotated[list[_Block], BeforeValidator(_as_blocks)]


def is_message(item: Mapping[str, Any]) -> bool:
    return "role" in item and "code" not in item


def to_records(messages: Sequence[tuple[str, Any]]) -> list[Record]:
    """Makes execution records of messages, each of which comes with its place in the file.

    A direct call is put with the code that is nearest in its turn.
    """
    reader = _TranscriptReader()
    for where, given in messages:
        message = checked(_Message, given, where)
        texts = [block.text for block in message.content if block.type == "text"]
        if message.role == "user" and not any(
            block.type.endswith("tool_result") for block in message.content
        ):
            reader.begin_turn(" ".join(texts))
        for block in message.content:
            reader.take(block, where)
    reader.begin_turn("")
    for record in reader.records.values():
        record["log"] = [{"seq": seq, **call} for seq, call in enumerate(record["log"])]
        record["connectors"] = list(dict.fromkeys(call["connector"] for call in record["log"]))
    return list(reader.records.values())


class _TranscriptReader:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self._calls: dict[str, Record] = {}
        self._question = ""
        self._log: list[Record] = []
        """The calls of the turn's latest code, or the direct calls that wait for its first."""
        self._has_code = False

    def begin_turn(self, question: str) -> None:
        if self._log and not self._has_code:
            self._add(self._log[0]["id"], NO_CODE, {"status": "completed"})
        self._question, self._log, self._has_code = " ".join(question.split())[:INTENT_CHARACTERS], [], False

    def _add(self, execution_id: str, code: str, ending: Record) -> None:
        self._log = [] if self._has_code else self._log
        self._has_code = True
        self.records[execution_id] = {
            "id": execution_id,
            "code": code,
            "language": "python",
            "intent": self._question,
            "log": self._log,
            **ending,
        }

    def take(self, block: _Block, where: str) -> None:
        if block.type in ("tool_use", "server_tool_use", "mcp_tool_use"):
            if not block.id or not block.name:
                raise ArtifactsError(f"{where}: a {block.type} block needs an id and a name")
            if block.id in self.records or block.id in self._calls:
                return  # A log of whole requests repeats the earlier messages.
            if block.type == "server_tool_use" and block.name in _CODE_FIELDS:
                code = block.input.get(_CODE_FIELDS[block.name]) if isinstance(block.input, dict) else None
                unfinished: Record = {"status": "error", "error": "The transcript ends before the code does"}
                unfinished |= {"trailers": {SANDBOX_TRAILER: BASH}} if block.name.startswith(BASH) else {}
                self._add(block.id, code if isinstance(code, str) else json.dumps(block.input), unfinished)
            elif not block.name.startswith("tool_search_tool"):  # That only finds tools.
                self._begin_call(block, where)
        elif block.type.endswith("tool_result") and block.tool_use_id in self._calls:
            self._calls[block.tool_use_id] |= _call_ending(block)
        elif block.type.endswith("code_execution_tool_result") and block.tool_use_id in self.records:
            self.records[block.tool_use_id].pop("error", None)
            self.records[block.tool_use_id] |= _outcome_of_execution(block.content)

    def _begin_call(self, block: _Block, where: str) -> None:
        caller, log = block.caller or _Caller(type=DIRECT), self._log
        if caller.type != DIRECT:
            if caller.tool_id not in self.records:
                raise ArtifactsError(
                    f"{where}: the caller of {block.id} is code that the transcript does not hold"
                )
            log = self.records[caller.tool_id]["log"]
        self._calls[block.id] = {
            "connector": block.server_name,
            "method": block.name,
            "args": block.input,
            "requiresApproval": False,
            "state": "executing",
            "caller": caller.type,
            "id": block.id,
        }
        log.append(self._calls[block.id])


def _call_ending(block: _Block) -> Record:
    content = block.content
    if isinstance(content, list) and all(
        isinstance(each, dict) and each.get("type") == "text" for each in content
    ):
        content = "\n".join(str(each.get("text", "")) for each in content)
    if isinstance(content, dict) and "error_code" in content:
        return {"error": str(content["error_code"])}
    if block.is_error or block.status == "failed":
        return {"error": content if content and isinstance(content, str) else json.dumps(content)}
    if block.status == "running":
        return {}
    if isinstance(content, str) and content.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(content.lstrip("\ufeff"))
            # A replay gives the code the text that it was given then.
            return {
                "result": parsed,
                "state": "applied",
                **(
                    {}
                    if json.dumps(parsed) == content and not js_json.is_respelled(parsed)
                    else {"text": content}
                ),
            }
    return {"result": content, "state": "applied"}


def _outcome_of_execution(content: Any) -> Record:
    """Turns the result of a code execution into a run's status, logs and error."""
    output = content if isinstance(content, dict) else {}
    printed, complaints = (str(output.get(stream) or "").splitlines() for stream in ("stdout", "stderr"))
    if output.get("return_code") == 0:
        logs = [*printed, *(f"[error] {line}" for line in complaints)]
        return {"status": "completed", **({"logs": logs} if logs else {})}
    cause = output.get("error_code") or "\n".join(complaints) or f"exit code {output.get('return_code')}"
    return {
        "status": "error",
        "error": f"Code execution failed: {cause}",
        **({"logs": printed} if printed else {}),
    }
