"""Running a user's shell command with a text on its standard input."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from artifacts_server.wire.js_json import to_bytes

KEPT_BYTES = 100_000
"""How much is read of the end of a command's output."""


class Finished(NamedTuple):
    status: int | None
    """Its exit status, or None if it ran out of time."""
    output: str
    complaint: str
    """The last line of its standard error."""
    seconds: float

    @property
    def failure(self) -> str | None:
        if self.status is None:
            return f"it took over {self.seconds:g} s (--timeout)"
        return f"it exited with {self.status}: {self.complaint}".removesuffix(": ") if self.status else None


async def run_command(command: str, text: str, variables: Mapping[str, str], seconds: float) -> Finished:
    # With pipes, a process that the command leaves behind would keep this one waiting.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(to_bytes(text))
        given.seek(0)
        process = await asyncio.create_subprocess_shell(
            command,
            stdin=given,
            stdout=out,
            stderr=err,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        try:
            status = await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            status = None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return Finished(status, _end_of(out), _end_of(err).rpartition("\n")[2][:200], seconds)


def _end_of(file: BinaryIO) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT_BYTES))
    return file.read().decode("utf-8-sig", "replace").strip()
