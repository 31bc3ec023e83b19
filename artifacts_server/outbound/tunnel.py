"""A proxy for one import. Git connects only through it, so every redirect meets the rule on addresses."""

import asyncio
import re
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from typing import Self

from artifacts_server.common.concurrency import cancelled
from artifacts_server.errors import Refusal, TooLarge, Unavailable
from artifacts_server.outbound import addresses
from artifacts_server.settings import Settings

CONNECT_SECONDS = 15
BLOCK_BYTES = 256 << 10

_CONNECT = re.compile(rb"CONNECT \[?([\w.:-]+?)\]?:(\d{1,5}) ")


class Tunnel:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._room = int(settings.max_push_bytes)
        self._connections: list[asyncio.Task[None]] = []
        self.refusal: Refusal | None = None
        """Why a connection was refused or cut. Git only sees it close."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        await cancelled(*self._connections)

    def _accept(self, from_git: StreamReader, to_git: StreamWriter) -> None:
        task = asyncio.create_task(self._serve(from_git, to_git))
        task.add_done_callback(lambda _: to_git.close())
        self._connections.append(task)

    async def _serve(self, from_git: StreamReader, to_git: StreamWriter) -> None:
        try:
            if target := _CONNECT.match(await from_git.readuntil(b"\r\n\r\n")):
                from_remote, to_remote = await self._connect(target[1].decode(), int(target[2]))
                with closing(to_remote):
                    to_git.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    self._connections.append(asyncio.create_task(self._copy(from_git, to_remote)))
                    await self._copy(from_remote, to_git)
        except Refusal as refusal:
            self.refusal = refusal

    async def _connect(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        for address in await addresses.resolve(host, self._settings.allow_networks):
            with suppress(OSError, OverflowError):
                async with asyncio.timeout(CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise Unavailable(f"cannot connect to {host} on port {port}")

    async def _copy(self, source: StreamReader, destination: StreamWriter) -> None:
        with closing(destination), suppress(OSError):
            while block := await source.read(BLOCK_BYTES):
                self._room -= len(block)
                if self._room < 0:
                    self.refusal = TooLarge.over(
                        "the import", self._settings.max_push_bytes, "MAX_PUSH_BYTES"
                    )
                    return
                destination.write(block)
                await destination.drain()
