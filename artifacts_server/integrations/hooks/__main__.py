"""What an agent's hook runs. Whatever goes wrong is logged, and the agent goes on."""

import os
import sys
from pathlib import Path

from artifacts_server.integrations.hooks import answering
from artifacts_server.integrations.hooks.connections import Connection

if __name__ == "__main__":
    connection = Connection(Path(sys.argv[1]))
    try:
        if sys.argv[2:] == ["record"]:
            from artifacts_server.integrations.hooks import recording

            recording.record(connection, sys.stdin.buffer.read())
        else:
            print(answering.answer(connection, sys.stdin.buffer.read()), flush=True)
    except Exception as failure:
        connection.log(f"a hook failed: {type(failure).__name__}: {failure}")
    os._exit(0)  # A search that has run out of time must not be waited for.
