"""JavaScript on QuickJS, in a process that is made for the run and killed after it."""

import asyncio
import json
import math
import re
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from artifacts_server.codemode.sandboxes import zygote
from artifacts_server.codemode.sandboxes.bridge import MAX_CONSOLE_CHARACTERS, NOTHING, Bridge, Program
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.values import MAX_DEPTH, MAX_VALUE_CHARACTERS, CodeFailed
from artifacts_server.common.concurrency import cancelled

# A character may take six bytes as an escape.
MAX_MESSAGE_BYTES = 6 * MAX_VALUE_CHARACTERS + 4096

_TAGS_OR_LONG_NUMBERS = re.compile(r"__codemode_|\d{16}|e\+1")
_UNDEFINED = re.compile(r"ReferenceError: (\w+) is not defined")
_ADVICE = {
    name: advice
    for names, advice in {
        "setTimeout setInterval setImmediate": "there are no timers, so go on without waiting",
        "fetch XMLHttpRequest WebSocket": "there is no network, so use the APIs that you were shown",
        "require process Deno Bun fs": "there are no imports, files or processes, and the APIs are globals",
        "Intl": "format with toFixed, toISOString, or a number's toLocaleString for en-US",
        "Buffer TextEncoder TextDecoder": "use Uint8Array with toBase64 and fromBase64, or btoa and atob",
        "URL URLSearchParams": "use string methods and encodeURIComponent",
        "structuredClone": "copy with JSON.parse(JSON.stringify(value))",
        "crypto": "use Math.random",
    }.items()
    for name in names.split()
}


def _installed(name: str) -> Path:
    if not (found := find_spec(name)) or not found.origin:
        raise ModuleNotFoundError(f"No module named '{name}'", name=name)
    return Path(found.origin).parents[bool(found.submodule_search_locations)]


_LIBRARIES = {str(_installed(name)) for name in ("_quickjs", "tree_sitter", "tree_sitter_javascript")}


class JavaScript:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._numbers = count()
        self._starting = asyncio.Lock()
        self._zygote: tuple[Process, socket.socket] | None = None

    async def warm_up(self) -> socket.socket:
        """Starts the zygote unless it is running, and returns its control socket."""
        async with self._starting:
            if not self._zygote or self._zygote[0].returncode is not None:
                await self.close()
                control, theirs = socket.socketpair()
                control.setblocking(False)
                with theirs:
                    command = (sys.executable, "-I", "-S", zygote.__file__, *_LIBRARIES)
                    process = await asyncio.create_subprocess_exec(
                        *command,
                        stdin=theirs.fileno(),
                        stdout=DEVNULL,
                        stderr=DEVNULL,
                        env={},
                        cwd="/",
                        start_new_session=True,
                    )
                self._zygote = process, control
            return self._zygote[1]

    async def close(self) -> None:
        if self._zygote:
            (process, control), self._zygote = self._zygote, None
            control.close()
            await process.wait()

    async def run(self, program: Program, bridge: Bridge) -> Any:
        control = await self.warm_up()
        order = zygote.ORDER.pack(
            next(self._numbers), self._limits.memory_bytes, math.ceil(self._limits.seconds) + 2
        )
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(control, [order], [theirs.fileno()])
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
            try:
                return await self._converse(program, bridge, reader, writer)
            finally:
                writer.transport.abort()
        except OSError as failure:
            ours.close()
            raise CodeFailed(f"the sandbox was lost: {failure}") from None
        finally:
            with suppress(OSError):
                control.send(order)

    async def _converse(
        self, program: Program, bridge: Bridge, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> Any:
        def send(**message: Any) -> None:
            if not writer.is_closing():
                line = json.dumps(message)
                writer.write(f"{' ' if _TAGS_OR_LONG_NUMBERS.search(line) else ''}{line}\n".encode())

        async def answer(call: dict[str, Any]) -> None:
            reply = await bridge.call(
                str(call.get("connector")), str(call.get("method")), call.get("args", NOTHING)
            )
            send(
                call=call["call"],
                error=reply.error,
                **{} if reply.result is NOTHING else {"result": reply.result},
            )

        send(**program._asdict(), consoleCharacters=MAX_CONSOLE_CHARACTERS)
        answering: list[asyncio.Task[None]] = []
        try:
            while not {"done", "failed"} & (message := await self._next_message(reader)).keys():
                if "call" in message:
                    answering.append(asyncio.create_task(answer(message)))
                else:
                    bridge.print(f"{message.get('print')}\n")
                await asyncio.sleep(0)  # A program that never stops talking must not keep the loop.
            # Calls that were under way when it failed are still made, and recorded.
            await asyncio.gather(*answering)
        finally:
            await cancelled(*answering)
        if "failed" in message:
            raise CodeFailed(self._explained(str(message["failed"])))
        return message.get("result", NOTHING)

    async def _next_message(self, reader: asyncio.StreamReader) -> dict[str, Any]:
        try:
            message = json.loads(await reader.readuntil(), parse_constant=lambda _: None)
        except (asyncio.IncompleteReadError, ConnectionError):
            raise CodeFailed(self._explained("the sandbox crashed, or ran out of memory")) from None
        except asyncio.LimitOverrunError:
            raise CodeFailed(
                f"a value is larger than the limit of {MAX_VALUE_CHARACTERS:,} characters of JSON"
            ) from None
        except RecursionError:
            raise CodeFailed(f"a value nests deeper than the limit of {MAX_DEPTH} levels") from None
        except ValueError:
            message = None
        if not isinstance(message, dict):
            raise CodeFailed("the program broke its sandbox's way of talking to the host")
        return message

    def _explained(self, cause: str) -> str:
        if "out of memory" in cause:
            return f"{cause} (the limit is {self._limits.memory_bytes >> 20} MB)"
        if cause.startswith("TypeError") and "bigint" in cause.lower():
            return f"{cause}: an integer beyond 2^53 is a BigInt, so compare it with < or use Number(it)"
        if (missing := _UNDEFINED.match(cause)) and missing[1] in _ADVICE:
            return f"{cause}: {_ADVICE[missing[1]]}"
        return cause
