"""A network between a node and a service, on loopback."""

import asyncio
import threading
from contextlib import closing, suppress


class Relay:
    """Passes connections on to a port of this machine. It can delay the replies, and watch the requests."""

    def __init__(self, port, watch=lambda block: None):
        self.delay, self._target, self._watch = 0, port, watch
        self._loop, self._tasks = asyncio.new_event_loop(), set()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1"))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def between(self, url):
        return url.replace(f":{self._target}", f":{self.port}")

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError), closing(writer):
            answers, onward = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(self._pass(reader, onward, False), self._pass(answers, writer, True))

    async def _pass(self, reader, writer, is_answer):
        with suppress(OSError), closing(writer):
            while block := await reader.read(1 << 20):
                if not is_answer:
                    self._watch(block)
                if is_answer and self.delay:
                    self._loop.call_later(self.delay, writer.write, block)
                else:
                    writer.write(block)

    def close(self):
        async def end():
            self._server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks)
            await asyncio.sleep(0)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
