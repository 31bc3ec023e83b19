"""Starts the `artifacts` command by forking a process that has imported it, which saves seconds each time.

What it starts is a real process with its own environment, folder and streams. The README's walks start the
command from nothing.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRELOADED = [
    "tests.support.guarded",
    "artifacts_server.client",
    "artifacts_server.server.process",
    "artifacts_server.server.kernel.storage.sqlite.data_folder",
]
# Not for servers, where an import that blocks the event loop must still show.
_FOR_COMMANDS = ("httpcore", "artifacts_server.audit.files", "artifacts_server.codemode.replay")
# The interpreter or the loader reads these as it starts.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
_asking = threading.Lock()


def can_fork(environment):
    return all(
        os.environ.get(name) == value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START)
    )


@cache
def _zygote(also):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # Or each fork starts threads that spin for a while.
    with theirs:
        command = [sys.executable, "-W", "error", "-m", __name__, *PRELOADED, *also]
        process = subprocess.Popen(command, stdin=theirs, cwd=ROOT, env=environment)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


class Forked:
    """As much of `subprocess.Popen` as the tests use. With no `stdout`, that is a pipe."""

    def __init__(self, arguments, *, env, cwd, stderr, stdin=None, stdout=None, guarded=True, preloaded=()):
        self.args, self.returncode, self.stdout = [*map(str, arguments)], None, None
        with ExitStack() as sent:

            def pipe():
                reading, writing = os.pipe()
                return reading, sent.enter_context(os.fdopen(writing, "wb"))

            if not stdout:
                reading, stdout = pipe()
                self.stdout = os.fdopen(reading)
            self._status, status = pipe()
            streams = (stdin or sent.enter_context(Path(os.devnull).open()), stdout, stderr, status)
            order = json.dumps([self.args, env, str(cwd or Path.cwd()), guarded]).encode()
            with _asking:
                socket.send_fds(_zygote(preloaded), [order], [each.fileno() for each in streams])
        self.pid = int(os.read(self._status, 16))

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._status], [], [], seconds)[0]:
            self.returncode = int(os.read(self._status, 16))
            os.close(self._status)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.stdout:
            self.stdout.close()
        self.wait()


def run(arguments, *, input, **options):
    """As `subprocess.run`, with text captured."""
    with ExitStack() as opened:
        streams = {
            name: opened.enter_context(tempfile.TemporaryFile("w+")) for name in ("stdin", "stdout", "stderr")
        }
        streams["stdin"].write(input)
        streams["stdin"].seek(0)
        status = Forked(arguments, guarded=False, preloaded=_FOR_COMMANDS, **streams, **options).wait()
        for stream in streams.values():
            stream.seek(0)
        return subprocess.CompletedProcess(
            arguments, status, streams["stdout"].read(), streams["stderr"].read()
        )


def _serve():
    sys.modules["pandas"] = None  # As the server has it. Each fork would copy its pages.
    for name in sys.argv[1:]:
        importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as orders:
        while (received := socket.recv_fds(orders, 1 << 18, 4))[0]:
            if not os.fork():
                orders.close()
                _watch(json.loads(received[0]), *received[1])
            for descriptor in received[1]:
                os.close(descriptor)


def _watch(order, *descriptors):
    """Only a parent can learn an exit status, so one stays to pass it on."""
    *streams, status = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.close(status)
        os._exit(_run(*order, streams))
    for descriptor in streams:
        os.close(descriptor)
    with suppress(BrokenPipeError):
        os.write(status, b"%16d" % pid)
        os.write(status, b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(arguments, environment, folder, guarded, streams):
    from tests.support.guarded import guard, main

    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, status = ["artifacts", *arguments], 0
    if guarded:
        guard()
    else:
        warnings.simplefilter("ignore")
    try:
        main()
    except SystemExit as ended:
        status = ended.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    # As at the interpreter's own end, so that a thread that never stops or a file left open still shows.
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _serve()
