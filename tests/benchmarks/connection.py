"""The least HTTP client that the servers accept, so that the client is not what is timed."""

import asyncio
import re

BLOCK_BYTES = 256 << 10


class Connection:
    def __init__(self, port):
        self._port = port
        self._streams = None

    async def request(self, method, path, authorization, body=b"", headers="", keep=True):
        """The reply's body, or with `keep` off just its last bytes. Any status but 2xx is a failure."""
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 22)
        reader, writer = self._streams
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\nUser-Agent: git/2.39.5\r\n"
            f"Authorization: {authorization}\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        )
        writer.write(head.encode() + body)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        blocks = []
        if length := re.search(rb"content-length: (\d+)", reply):
            for left in range(int(length[1]), 0, -BLOCK_BYTES):
                blocks.append(await reader.readexactly(min(left, BLOCK_BYTES)))
                blocks = blocks if keep else blocks[-2:]
        elif b"chunked" in reply:
            while size := int(await reader.readline(), 16):
                blocks.append(await reader.readexactly(size))
                await reader.readexactly(2)
                blocks = blocks if keep else blocks[-2:]
            await reader.readline()
        assert reply[9:10] == b"2", (path, reply, blocks)
        if b"connection: close" in reply:
            self.close()
        return b"".join(blocks)

    def close(self):
        if self._streams:
            self._streams[1].close()
            self._streams = None
