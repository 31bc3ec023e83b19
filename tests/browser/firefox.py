"""The system's Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from websockets.sync.client import connect

from tests.support.ports import free_port, listens
from tests.support.server import wait_until


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, count(1)
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": (number := next(self._ids)), "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(60))).get("id") != number:
            pass
        if reply["type"] == "error":
            raise RuntimeError(reply["message"])
        return reply["result"]

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def run(self, script):
        """None while the page is being replaced."""
        with suppress(RuntimeError):
            done = self._send(
                "script.evaluate", expression=script, target={"context": self._tab}, awaitPromise=False
            )
            return done.get("result", {}).get("value")

    def wait_for(self, text):
        wait_until(
            lambda: text in (self.run("document.readyState == 'complete' && document.body.innerText") or "")
        )


@contextmanager
def firefox(profile):
    program, port = shutil.which("firefox-esr") or shutil.which("firefox"), free_port()
    assert program, "install Firefox: `make test-browser` does that on Debian"
    command = [program, "--headless", "--no-remote", "--profile", profile, f"--remote-debugging-port={port}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, env=os.environ | {"HOME": str(profile)}, start_new_session=True, **quiet
    ) as process:
        try:
            wait_until(lambda: listens(port), 90)
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=60) as socket:
                yield Firefox(socket)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
