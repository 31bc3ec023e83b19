"""The `artifacts` command, made to fail on any call that blocks the event loop."""

from blockbuster import BlockBuster

from artifacts_server.cli import main


def guard():
    buster = BlockBuster()
    for call in ("os.stat", "os.read", "io.BufferedReader.read", "io.TextIOWrapper.read", "os.listdir"):
        # Logging a traceback reads source files, and must not hide the failure that it reports.
        buster.functions[call].can_block_in("logging/__init__.py", "formatException")
    buster.activate()


if __name__ == "__main__":
    guard()
    main()
