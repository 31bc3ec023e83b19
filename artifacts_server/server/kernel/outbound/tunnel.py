"""A SOCKS proxy for one import or sync. Git uses only it, so every redirect meets the rule on addresses."""

import asyncio
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from ipaddress import ip_address
from typing import Self

from artifacts_server.common.concurrency import cancelled
from artifacts_server.errors import Refusal, TooLarge, Unavailable
from artifacts_server.server.kernel.outbound import addresses
from artifacts_server.server.kernel.settings import Settings

CONNECT_SECONDS = 15
BLOCK_BYTES = 256 << 10

# These replies and address types are from RFC 1928.
_NO_LOGIN, _CONNECTED, _REFUSED = b"\5\0", b"\5\0\0\1" + bytes(6), b"\5\2\0\1" + bytes(6)
_ADDRESS_BYTES = {1: 4, 4: 16}


class Tunnel:
    def __init__(self, settings: Settings, what: str, *, only_listed: bool) -> None:
        self._settings, self._what, self._only_listed = settings, what, only_listed
        self._room = int(settings.max_push_bytes)
        self._connections: list[asyncio.Task[None]] = []
        self.refusal: Refusal | None = None
        """The reason why a connection was refused or cut. Git only sees it close."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"socks5h://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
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
            await from_git.readexactly((await from_git.readexactly(2))[1])
            to_git.write(_NO_LOGIN)
            from_remote, to_remote = await self._connect(*await _destination(from_git))
            with closing(to_remote):
                to_git.write(_CONNECTED)
                self._connections.append(asyncio.create_task(self._copy(from_git, to_remote)))
                await self._copy(from_remote, to_git)
        except Refusal as refusal:
            self.refusal = refusal
            to_git.write(_REFUSED)

    async def _connect(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        for address in await addresses.resolve(
            host, self._settings.allow_networks, only_listed=self._only_listed
        ):
            with suppress(OSError, OverflowError):
                async with asyncio.timeout(CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise Unavailable(f"cannot connect to {host} on port {port}")

    async def _copy(self, source: StreamReader, destination: StreamWriter) -> None:
        with closing(destination), suppress(OSError):
            while block := await source.read(BLOCK_BYTES):
                self._room -= len(block)
                if self._room < 0:
                    self.refusal = TooLarge.over(self._what, self._settings.max_push_bytes, "MAX_PUSH_BYTES")
                    return
                destination.write(block)
                await destination.drain()


async def _destination(request: StreamReader) -> tuple[str, int]:
    if size := _ADDRESS_BYTES.get((await request.readexactly(4))[3]):
        host = str(ip_address(await request.readexactly(size)))
    else:
        host = (await request.readexactly((await request.readexactly(1))[0])).decode("utf-8", "replace")
    return host, int.from_bytes(await request.readexactly(2))
