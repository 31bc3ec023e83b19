"""`sh`: lends a copy of some mounts to a shell in a process of its own, and takes back what it changed."""

import asyncio
import base64
import json
import re
import sys
import unicodedata
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.client import ApiError
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import nodes, shell_process
from artifacts_server.codemode.drive.mount import Names
from artifacts_server.codemode.drive.nodes import Node
from artifacts_server.codemode.drive.workspace import Place, Workspace, split
from artifacts_server.common.concurrency import uninterrupted

SECONDS = 20
# These are within bashkit's own limits, with room for the command to add some.
MAX_ENTRIES = 8000
MAX_BYTES = 64 << 20
MAX_FILE_BYTES = 8 << 20
MAX_UNNAMED_MOUNTS = 50
MAX_OUTPUT_CHARACTERS = 100_000

_TOO_LARGE = (
    f"is over the shell's {MAX_ENTRIES:,} entries or {MAX_BYTES >> 20} MiB: give a smaller folder as cwd"
)
_ENGINE = find_spec("bashkit")
if not _ENGINE or not _ENGINE.origin:
    raise ModuleNotFoundError("No module named 'bashkit'", name="bashkit")
_SITE_PACKAGES = Path(_ENGINE.origin).parents[1]
_WORD = re.compile(r"[\w.-]+")
_ABSOLUTE = re.compile(r"""(?:^|[\s"'=<>(])/([\w.-]+)""")
# A command with "/", "/*", "/$name" or ".." may reach a mount that it does not name.
_ROAMING = re.compile(r"""(?:^|[\s"'=])/(?:$|[\s;|&)"'$]|[\w.-]*[*?[{])|\.\.""")


class Output(TypedDict):
    stdout: str
    stderr: str
    exitCode: int


class _Loan:
    """One folder of one mount, as the shell was given it."""

    def __init__(self, place: Place, listed: dict[Names, Node]) -> None:
        self.place = place
        self.withheld = {names: node for names, node in listed.items() if not _can_lend(names, node)}
        self.lent = {names: node for names, node in listed.items() if names not in self.withheld}
        self.size = sum(node.size for node in self.lent.values())

    async def packed(self) -> dict[str, Any]:
        mount, top = self.place.mount, self.place.names
        entries = {_path(top[:depth]): [nodes.FOLDER, ""] for depth in range(1, len(top) + 1)}
        contents = mount.read_each([node for node in self.lent.values() if not node.is_folder])
        for names, node in self.lent.items():
            data = b"" if node.is_folder else await anext(contents)
            entries[_path(names)] = [node.mode, base64.b64encode(data).decode()]
        return {"writable": mount.snapshot.writable, "entries": entries}

    async def root_after(self, returned: dict[str, list[str] | None]) -> Node:
        """Builds the mount's root from what the shell returned, in which None marks an unchanged path."""
        mount, top = self.place.mount, self.place.names
        after = {split(path): entry for path, entry in returned.items()}
        new = {names: entry for names, entry in after.items() if entry}
        if outside := [names for names in new if names[: len(top)] != top or names in self.withheld]:
            raise ToolError("PERMISSION_DENIED", f"the shell was not given {mount.path(outside[0])}")
        root = mount.root
        # The deepest go first, so that a folder which still holds something that was withheld stays.
        for names in reversed([top] * bool(top) + list(self.lent)):
            if names not in after and not any(each[: len(names)] == names for each in self.withheld):
                root = await mount.changed(root, names, None)
        stored = {node.id: node for node in self.lent.values() if not node.is_folder}
        for names, (mode, encoded) in new.items():
            if names not in self.lent:
                Place(mount, names, None).require_valid()
            data = base64.b64decode(encoded)
            if mode == nodes.FOLDER:
                node = nodes.kept_folder()
            elif same := stored.get(nodes.blob_id(data)):
                node = nodes.with_mode(same, mode)
            else:
                node = nodes.file(data, mode)
            root = await mount.changed(root, names, node)
            await asyncio.sleep(0)
        return root


def _can_lend(names: Names, node: Node) -> bool:
    """Says whether the shell can hold an entry.

    bashkit refuses control characters in a name, and takes some paths of any mount for devices.
    """
    is_device = len(names) == 2 and names[0] == "dev" and names[1] in ("null", "zero", "random", "urandom")
    is_plain = not any(unicodedata.category(each) in ("Cc", "Cf") for each in "".join(names))
    return is_plain and not is_device and node.size <= MAX_FILE_BYTES and node.mode != nodes.SUBMODULE


def _path(names: Names) -> str:
    return "/" + "/".join(names)


async def sh(
    drive: Workspace, command: Annotated[str, Field(max_length=100_000)], *, cwd: str = "/"
) -> Output:
    """A sandboxed bash over the same files, with grep, sed, awk, jq, sort and the like built in. No network,
    no other programs, and nothing outside the mounts is kept."""
    here = await drive.place(cwd) if split(cwd) else None
    if here and not here.existing().is_folder:
        raise ToolError("NOT_A_FOLDER", f"{here.path} is a file")
    loans, notes = await _loans(drive, command, here)
    packed = {name: await loan.packed() for name, loan in loans.items()}
    reply = await _run({"command": command, "cwd": here.path if here else "/", "mounts": packed})
    if reply["limit"]:
        raise ToolError("LIMIT_EXCEEDED", f"the shell changed nothing: {reply['limit']}")
    for name in reply["strays"]:
        await drive.mount(name)
        raise ToolError(
            "NOT_FOUND", f"the shell changed nothing: name /{name} in the command to have it there"
        )
    if reply["garbled"]:
        cause = "its text commands would lose bytes that are not UTF-8, so use cp, cat, edit or readBytes"
        raise ToolError("NOT_TEXT", f"the shell changed nothing: in {reply['garbled']}, {cause}")
    drive.take(
        {
            loans[name].place.mount: await loans[name].root_after(held)
            for name, held in reply["mounts"].items()
        }
    )
    if reply["output_is_garbled"]:
        drive.garbled = "the shell's output"
        notes.append("the output has \ufffd for bytes that are not UTF-8")
    if reply["misread"]:
        notes.append(f"{reply['misread']} is not UTF-8, so text commands do not see all of its bytes")
    if reply["uses_tmp"]:
        notes.append("what is left in /tmp is not kept")
    if reply["cut"] or len(reply["stdout"]) > MAX_OUTPUT_CHARACTERS:
        notes.append(f"the output is cut at {MAX_OUTPUT_CHARACTERS:,} characters")
    return Output(
        stdout=reply["stdout"][:MAX_OUTPUT_CHARACTERS],
        stderr=reply["stderr"][:MAX_OUTPUT_CHARACTERS] + "".join(f"drive: {note}\n" for note in notes[:20]),
        exitCode=reply["exitCode"],
    )


async def _loans(drive: Workspace, command: str, here: Place | None) -> tuple[dict[str, _Loan], list[str]]:
    """Picks the mounts that the command may want, as far as they fit, since copying all would be slow.

    Also returns notes for the program on what was left out.
    """
    named = [here.mount.name] if here else []
    for name in list(dict.fromkeys(_ABSOLUTE.findall(command)))[:MAX_UNNAMED_MOUNTS]:
        try:
            named.append((await drive.mount(name)).name)
        except (ToolError, ApiError):  # It may be any text, such as a pattern of awk's.
            if not drive.allows_code(name):
                raise
    others: list[str] = []
    notes, roams = [], _ROAMING.search(command)
    if roams or not here:
        words, names = set(_WORD.findall(command)), [repo.name for repo in await drive.repos()]
        named += [name for name in names if name in words]
        others = [name for name in names if name not in named and (roams or not named)]
    if len(others) > MAX_UNNAMED_MOUNTS:
        notes.append(f"only {MAX_UNNAMED_MOUNTS} of the mounts that the command does not name are here")
    wanted = dict.fromkeys([*named, *others[:MAX_UNNAMED_MOUNTS]])
    loans: dict[str, _Loan] = {}
    for name in filter(drive.allows_code, wanted):
        loan = await _loan(await drive.place(name), list(loans.values()))
        if not loan and here and name == here.mount.name:
            if not (loan := await _loan(here, [])):
                raise ToolError("TOO_LARGE", f"{here.path} {_TOO_LARGE}")
            notes.append(f"only {here.path} is here, since all of /{name} is too large")
        if loan:
            loans[name] = loan
            notes += [
                f"{loan.place.mount.path(each)} is not here: it is too large, or of a kind that "
                "the shell cannot hold"
                for each in loan.withheld
            ]
        elif name in named:
            raise ToolError("TOO_LARGE", f"/{name} {_TOO_LARGE}")
        else:
            notes.append(f"/{name} is too large to be here")
    return loans, notes


async def _loan(place: Place, earlier: list[_Loan]) -> _Loan | None:
    """Lists a folder for the shell. Returns None if it does not fit beside the earlier loans."""
    room, listed = MAX_ENTRIES - sum(len(loan.lent) for loan in earlier), {}
    async for names, node in place.mount.walk(place.names, place.existing(), deep=True):
        listed[names] = node
        if len(listed) > room:
            return None
    loan = _Loan(place, listed)
    return loan if sum(each.size for each in [*earlier, loan]) <= MAX_BYTES else None


async def _run(request: dict[str, Any]) -> Any:
    sent = await asyncio.to_thread(lambda: json.dumps({**request, "seconds": SECONDS}).encode())
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-I",
        "-S",
        shell_process.__file__,
        _SITE_PACKAGES,
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        env={},
        cwd="/",
        start_new_session=True,
    )
    try:
        output, _ = await process.communicate(sent)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await uninterrupted(process.wait())
    if process.returncode:
        raise ToolError(
            "LIMIT_EXCEEDED", "the shell changed nothing: it crashed, or ran out of memory or time"
        )
    return await asyncio.to_thread(json.loads, output)
