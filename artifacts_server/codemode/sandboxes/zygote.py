"""Forks one QuickJS process per run, which is far quicker than starting Python each time.

It runs as a script with an empty environment, and imports nothing of the package. It never sees a program,
so nothing of one run can reach the next.
"""

import os
import resource
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

ORDER = struct.Struct("!QQQ")
"""A run's number, bytes of memory and seconds. With a socket it starts the run; without, it ends it."""

# For the interpreter itself, and the text of one message.
_OVERHEAD_BYTES = 256 << 20
_STACK_BYTES = 1 << 20


def main(control: socket.socket, site_packages: str) -> None:
    sys.path.append(site_packages)
    import _quickjs

    prelude = Path(__file__).with_name("prelude.js").read_text(encoding="utf-8")
    children: dict[int, int] = {}
    try:
        while (order := socket.recv_fds(control, ORDER.size, 1))[0]:
            number, memory, seconds = ORDER.unpack(order[0])
            for descriptor in order[1]:
                with suppress(OSError):  # With no fork the socket just closes, and the host tells of that.
                    children[number] = os.fork()
                if children.get(number) == 0:
                    try:
                        control.close()
                        _confine(memory, seconds)
                        _serve(_quickjs.Context(), socket.socket(fileno=descriptor), prelude, memory)
                    finally:
                        os._exit(0)
                os.close(descriptor)
            if not order[1] and number in children:
                _end(children.pop(number))
    finally:
        for child in children.values():
            _end(child)


def _end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _confine(memory: int, seconds: int) -> None:
    """The host enforces the time itself. These hold even if it has died, or the engine has a flaw."""
    signal.alarm(seconds)
    for kind, most in (
        (resource.RLIMIT_AS, 2 * memory + _OVERHEAD_BYTES),
        (resource.RLIMIT_CPU, seconds),
        (resource.RLIMIT_NOFILE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError, OSError):  # It is lower already, or macOS does not have it.
            resource.setrlimit(kind, (most, most))


def _serve(context: Any, host: socket.socket, prelude: str, memory: int) -> None:
    context.set_max_stack_size(_STACK_BYTES)
    context.add_callable("sendLine", lambda line: host.sendall(line.encode() + b"\n"))
    bridge = context.eval(prelude)(context.get("sendLine"))
    context.eval("delete globalThis.sendLine")
    receive, settle = (bridge(name) for name in ("receive", "settle"))
    context.set_memory_limit(memory)
    for line in host.makefile("rb"):
        receive(line.decode())
        while context.execute_pending_job():
            pass
        settle()


if __name__ == "__main__":
    main(socket.socket(fileno=0), sys.argv[1])
