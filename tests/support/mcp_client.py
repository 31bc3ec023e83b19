"""The official SDK's client, on `artifacts mcp` in a process of its own."""

import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.server import ROOT, bearer, clean_environment


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return self.portal.call(self.client.list_tools)

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        reply = self.start(tool, **arguments).result()
        assert not reply.is_error, reply.content[0].text
        return reply.structured_content

    def refusal(self, tool, **arguments):
        reply = self.start(tool, **arguments).result()
        assert reply.is_error, reply.structured_content
        return reply.content[0].text

    def run(self, code, **arguments):
        return self.call("drive_code", code=code, **arguments)

    def value(self, code, **arguments):
        return self.run(code, **arguments)["value"]


@contextmanager
def _session(transport):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(transport)) as client,
    ):
        yield Session(portal, client)


@contextmanager
def _launch(namespace, folder, token, options, settings):
    """Yields the arguments, the environment and the log, which must end up clean."""
    server = namespace.server
    arguments = [*server.python_arguments, "mcp", "--namespace", namespace.name, "--state", folder, *options]
    given = {"url": server.url, "token": token or server.admin, **settings}
    environment = clean_environment(**{f"ARTIFACTS_{name.upper()}": value for name, value in given.items()})
    with (folder / "mcp.log").open("a") as log:
        yield [*map(str, arguments)], environment, log
    text = (folder / "mcp.log").read_text()
    assert not re.search(r"Traceback|Warning|art_(v1|admin)_", text), text


@contextmanager
def over_stdio(namespace, folder, token=None, options=(), **settings):
    with _launch(namespace, folder, token, options, settings) as (arguments, environment, log):
        command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment, cwd=ROOT)
        with _session(stdio_client(command, errlog=log)) as session:
            yield session


@contextmanager
def serving_http(namespace, folder, options=()):
    with (
        _launch(namespace, folder, None, ["--port=0", *options], {}) as (arguments, environment, log),
        subprocess.Popen(
            [sys.executable, *arguments],
            env=environment,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        assert process.wait(30) == 0


def over_http(url, token):
    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(headers=bearer(token), timeout=60) as http,
            streamable_http_client(url, http_client=http) as streams,
        ):
            yield streams

    return _session(transport())
