"""What the commands that run agents have in common."""

import importlib
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from artifacts_server.codemode import Connector

_MCP_KEYS = ("url", "headers", "command", "args", "env", "timeout")


def connector_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--drive", is_flag=True, help="The namespace's repos, as the connector `drive`."),
        click.option(
            "--files",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="A folder of CSV, JSON and Markdown files, as the connector `data`.",
        ),
        click.option(
            "--mcp",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help='A JSON file of "mcpServers", each of which becomes a connector.',
        ),
        click.option(
            "--connector",
            multiple=True,
            metavar="FILE.py|MODULE",
            help="Use the connectors that it defines. Repeatable.",
        ),
    ):
        command = option(command)
    return command


class ConnectorChoice(NamedTuple):
    connector: tuple[str, ...]
    mcp: Path | None
    files: Path | None
    drive: bool

    def sources(self) -> list[str]:
        paths = [str(path.resolve()) for path in (self.mcp, self.files) if path]
        return [*self.connector, *paths, *["drive"] * self.drive]

    async def open(self, opened: AsyncExitStack, leave_out: Iterable[Path] = ()) -> "list[Connector]":
        """The sample wall of lamps, when none is chosen."""
        from artifacts_server.codemode import Drive, files_connector, lamps, mcp_connector, names
        from artifacts_server.codemode.settings import AgentSettings
        from artifacts_server.common.concurrency import in_thread, opened_in_thread

        chosen = [each for source in self.connector for each in await in_thread(_defined_in, source)]
        servers = await in_thread(_mcp_servers, self.mcp) if self.mcp else {}
        taken = [*(each.name for each in chosen), *["data"] * bool(self.files), *["drive"] * self.drive]
        for name, usable in names.for_connectors(servers, taken).items():
            try:
                chosen.append(await opened.enter_async_context(mcp_connector(usable, **servers[name])))
            except (ValueError, TypeError) as problem:
                raise click.ClickException(f"{self.mcp}: {name}: {problem}") from None
        if files := self.files:
            loading = opened_in_thread(lambda: files_connector(files, leave_out=leave_out))
            chosen.append(await opened.enter_async_context(loading))
        if self.drive:
            chosen.append(Drive(no_code=AgentSettings.load().drive_no_code))
        return chosen or [lamps]


def _defined_in(source: str) -> "list[Connector]":
    from artifacts_server.codemode import Connector

    is_file = source.endswith(".py")
    sys.path.append(str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        module = importlib.import_module(Path(source).stem if is_file else source)
    except Exception as failure:
        raise click.ClickException(f"cannot load {source}: {type(failure).__name__}: {failure}") from None
    if is_file and Path(module.__file__ or "").resolve() != Path(source).resolve():
        raise click.ClickException(f"cannot load {source}: another module has that name, so rename the file")
    if not (
        found := list(dict.fromkeys(each for each in vars(module).values() if isinstance(each, Connector)))
    ):
        raise click.ClickException(f"{source} defines no Connector")
    return found


def _mcp_servers(file: Path) -> dict[str, dict[str, Any]]:
    try:
        return {
            name: {key: server[key] for key in _MCP_KEYS if key in server}
            | {"requires_approval": server.get("requiresApproval", ())}
            for name, server in json.loads(file.read_bytes())["mcpServers"].items()
        }
    except ValueError as problem:
        raise click.ClickException(f"{file} is not valid JSON: {problem}") from None
    except (LookupError, TypeError, AttributeError):
        raise click.ClickException(
            f'{file} must be {{"mcpServers": {{NAME: {{"command" or "url": ...}}}}}}'
        ) from None
