"""Forks one QuickJS process per run, which is far quicker than starting Python each time.

It runs as a script with an empty environment, and imports nothing of the package. It never sees a program,
so nothing of one run can reach the next.
"""

import ctypes
import os
import resource
import runpy
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

ORDER = struct.Struct("!QQQ")
"""A run's number, bytes of memory and seconds. With a socket it starts the run; without, it ends it."""

# This is room for the interpreter itself, and the text of one message.
_OVERHEAD_BYTES = 256 << 20
_STACK_BYTES = 1 << 20


class _Value(ctypes.Structure):
    """QuickJS's JSValue."""

    _fields_ = (("payload", ctypes.c_void_p), ("tag", ctypes.c_int64))


class _Rejections:
    """Tracks rejected promises with no handler. Only the engine knows them, and its binding does not ask."""

    def __init__(self, engine_file: str) -> None:
        self._engine = engine = ctypes.CDLL(engine_file)
        engine.JS_GetGlobalObject.restype = engine.JS_GetPropertyStr.restype = engine.JS_Call.restype = _Value
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _Value, _Value, ctypes.c_bool, ctypes.c_void_p)
        self._tracker = kind(self._notify)
        self._listeners: list[_Value] = []

    def track(self, context: object) -> None:
        """Calls the globals `onRejected` and `onHandled`, as they are now, with a promise and its reason."""
        pointers = (ctypes.c_void_p * 2).from_address(id(context) + object.__basicsize__)
        runtime, inner = map(ctypes.c_void_p, pointers)
        scope = self._engine.JS_GetGlobalObject(inner)
        self._listeners = [
            self._engine.JS_GetPropertyStr(inner, scope, name) for name in (b"onRejected", b"onHandled")
        ]
        self._engine.JS_SetHostPromiseRejectionTracker(runtime, self._tracker, None)

    def _notify(self, inner: int, promise: _Value, reason: _Value, is_handled: bool, _: object) -> None:
        self._engine.JS_Call(
            ctypes.c_void_p(inner), self._listeners[is_handled], promise, 2, (_Value * 2)(promise, reason)
        )


def main(control: socket.socket, library_folders: list[str]) -> None:
    sys.path += library_folders
    import _quickjs

    here, rejections = Path(__file__), _Rejections(_quickjs.__file__)
    prelude, locale = (
        here.with_name(name).read_text(encoding="utf-8") for name in ("prelude.js", "locale.js")
    )
    helpers = {
        "functionBody": runpy.run_path(str(here.with_name("javascript_forms.py")))["function_body"],
        "localeSource": lambda: locale,
    }
    children: dict[int, int] = {}
    spare: tuple[int, socket.socket] | None = None

    def fork() -> tuple[int, socket.socket]:
        """Forks a child, which makes its engine while it waits for an order."""
        ours, theirs = socket.socketpair()
        with theirs:
            if child := os.fork():
                return child, ours
            try:
                control.close()
                ours.close()
                _run_one(_quickjs.Context(), theirs, prelude, helpers, rejections)
            finally:
                os._exit(0)

    try:
        while (order := socket.recv_fds(control, ORDER.size, 1))[0]:
            number = ORDER.unpack(order[0])[0]
            for descriptor in order[1]:
                with suppress(OSError):  # With no child the socket just closes, and the host tells of that.
                    (children[number], line), spare = spare or fork(), None
                    with line:
                        socket.send_fds(line, [order[0]], [descriptor])
                os.close(descriptor)
            if not order[1] and number in children:
                _end(children.pop(number))
                with suppress(OSError):
                    spare = spare or fork()
    finally:
        for child in (*children.values(), *(spare[:1] if spare else ())):
            _end(child)


def _end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _confine(memory: int, seconds: int) -> None:
    """Sets limits that hold even if the engine has a flaw, or the host, which times the run, has died."""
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


def _run_one(
    context: Any,
    zygote: socket.socket,
    prelude: str,
    helpers: dict[str, Callable[..., str]],
    rejections: _Rejections,
) -> None:
    host: socket.socket
    context.set_max_stack_size(_STACK_BYTES)
    lent = {"sendLine": lambda line: host.sendall(line.encode() + b"\n"), **helpers}
    for name, function in lent.items():
        context.add_callable(name, function)
    entries = context.eval(prelude)(*map(context.get, lent))
    rejections.track(context)
    context.eval(";".join(f"delete globalThis.{name}" for name in (*lent, "onRejected", "onHandled")))
    with zygote:
        order, [descriptor], *_ = socket.recv_fds(zygote, ORDER.size, 1)
    _, memory, seconds = ORDER.unpack(order)
    _confine(memory, seconds)
    host = socket.socket(fileno=descriptor)
    _serve(context, host, entries, memory)


def _serve(context: Any, host: socket.socket, entries: Any, memory: int) -> None:
    receive, settle = (entries(name) for name in ("receive", "settle"))
    context.set_memory_limit(memory)
    for line in host.makefile("rb"):
        receive(line.decode())
        while context.execute_pending_job():
            pass
        settle()


if __name__ == "__main__":
    main(socket.socket(fileno=0), sys.argv[1:])
