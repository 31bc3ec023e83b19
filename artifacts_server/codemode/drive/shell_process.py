"""Runs one command line in bashkit, a shell with built-in commands and files in memory.

It runs as a script with an empty environment, and imports nothing of the package. It reads one request,
and writes what the command printed and what its mounts then hold.
"""

import base64
import getopt
import json
import posixpath
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_COMMANDS = 200_000
MEMORY_BYTES = 2 << 30
REPLACEMENT = "\ufffd"
_TEXT_COMMAND = re.compile(r"\b(?:sed|awk|sort|uniq|cut|diff|comm|join|paste|rev|tac|nl|tee|jq|read)\b")
_MODES = {"100644": 0o644, "100755": 0o755}


def main(site_packages: str) -> None:
    sys.path.append(site_packages)
    from bashkit import Bash, BuiltinResult, FileSystem

    request = json.load(sys.stdin)
    _confine(request["seconds"])
    shell = Bash(
        cwd=request["cwd"],
        timeout_seconds=request["seconds"],
        max_commands=MAX_COMMANDS,
        max_loop_iterations=MAX_COMMANDS,
        custom_builtins={"mv": lambda context: BuiltinResult(*_mv(context))},
    )
    mounted = {}
    for name, mount in request["mounts"].items():
        mounted[name] = FileSystem()
        _fill(mounted[name], mount["entries"])
        shell.mount(f"/{name}", mounted[name], read_only=not mount["writable"])
    known = {entry["name"] for entry in shell.read_dir("/")}
    done = shell.execute_sync(request["command"])
    after = {
        name: dict(_entries(mounted[name], ""))
        for name, mount in request["mounts"].items()
        if mount["writable"]
    }
    losses = _Losses(request)
    reply = {
        "garbled": next(losses.garbled_files(after), None),
        "misread": next(losses.misread_files(), None),
        "output_is_garbled": REPLACEMENT in done.stdout and not losses.is_explained(),
        "stdout": done.stdout,
        "stderr": done.stderr,
        "exitCode": done.exit_code,
        "cut": done.stdout_truncated,
        "limit": done.error if "limit exceeded" in (done.error or "") else None,
        "uses_tmp": "tmp" not in mounted and bool(shell.read_dir("/tmp")),
        "strays": sorted({entry["name"] for entry in shell.read_dir("/")} - known),
        "mounts": {
            name: {
                path: None if found == request["mounts"][name]["entries"].get(path) else found
                for path, found in entries.items()
            }
            for name, entries in after.items()
        },
    }
    json.dump(reply, sys.stdout)


class _Losses:
    """Detects lost bytes: bashkit's text commands silently put U+FFFD for those that are not UTF-8."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._command, self._mounts = request["command"], request["mounts"]
        self._words = set(re.findall(r"[\w.-]+", self._command))
        self._lent = {encoded for mount in self._mounts.values() for _, encoded in mount["entries"].values()}

    def is_explained(self) -> bool:
        """Says whether U+FFFD can only have come from text that already had it."""
        contents = [*map(base64.b64decode, self._lent)]
        is_there = REPLACEMENT in self._command or any(REPLACEMENT.encode() in each for each in contents)
        return is_there and all(map(_is_text, contents))

    def misread_files(self) -> Iterator[str]:
        """Yields the files that are not UTF-8 and are named beside a text command.

        Their names are all there is to go by, since a later command, such as gzip, may hide the damage.
        """
        for name, mount in self._mounts.items() if _TEXT_COMMAND.search(self._command) else ():
            for path, (_, encoded) in mount["entries"].items():
                if posixpath.basename(path) in self._words and not _is_text(base64.b64decode(encoded)):
                    yield f"/{name}{path}"

    def garbled_files(self, after: dict[str, dict[str, list[str]]]) -> Iterator[str]:
        for name, entries in after.items():
            for path, (_, encoded) in entries.items():
                if encoded not in self._lent:
                    old = base64.b64decode(self._mounts[name]["entries"].get(path, ["", ""])[1])
                    new = base64.b64decode(encoded)
                    has_more = new.count(REPLACEMENT.encode()) > old.count(REPLACEMENT.encode())
                    # An archive may hold those three bytes by chance.
                    if has_more and (old or _is_text(new)):
                        if self.is_explained():
                            return
                        yield f"/{name}{path}"


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _confine(seconds: int) -> None:
    for kind, most in (
        (resource.RLIMIT_DATA, MEMORY_BYTES),
        (resource.RLIMIT_CPU, 2 * seconds),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError, OSError):  # It is lower already.
            resource.setrlimit(kind, (most, most))


def _mv(context: Any) -> tuple[str, str, int]:
    """Replaces bashkit's `mv`, which ignores its options, even -n, and moves no folder to another mount."""
    files = context.fs

    def is_folder(path: str) -> bool:
        return bool(files.exists(path) and files.stat(path)["file_type"] == "directory")

    def absolute(path: str) -> str:
        return posixpath.normpath(posixpath.join(context.cwd, path))

    def move(source: str, target: str) -> None:
        if not is_folder(source):
            files.rename(source, target)
            return
        if target.startswith(f"{source}/") or (files.exists(target) and files.read_dir(target)):
            raise OSError(f"{target} is inside {source}, or is not empty")
        if not files.exists(target):
            files.mkdir(target)
        for entry in files.read_dir(source):
            move(f"{source}/{entry['name']}", f"{target}/{entry['name']}")
        files.remove(source)

    try:
        given, paths = getopt.gnu_getopt(context.argv, "fnvt:", ["force", "no-clobber", "verbose"])
        options = dict(given)
        *sources, goal = [*paths, options["-t"]] if "-t" in options else paths or [""]
        if not sources:
            raise OSError("give a source and a target")
        if not (into := is_folder(absolute(goal))) and ("-t" in options or len(sources) > 1):
            raise OSError(f"{goal} is not a folder")
        for source in map(absolute, sources):
            target = f"{absolute(goal)}/{posixpath.basename(source)}" if into else absolute(goal)
            if goal.endswith("/") and not into and not is_folder(source):
                raise OSError(f"{goal} is not a folder")
            if source != target and not (options.keys() & {"-n", "--no-clobber"} and files.exists(target)):
                move(source, target)
    except (getopt.GetoptError, OSError, RuntimeError) as problem:
        return "", f"mv: {problem}\n", 1
    return "", "", 0


def _fill(files: Any, entries: dict[str, list[str]]) -> None:
    for usual in files.read_dir("/"):  # A new file system comes with /tmp and its like.
        files.remove(f"/{usual['name']}", recursive=True)
    for path, (mode, encoded) in entries.items():
        if mode == "40000":
            files.mkdir(path, recursive=True)
        elif mode == "120000":
            files.symlink(base64.b64decode(encoded).decode(), path)
        else:
            files.write_file(path, base64.b64decode(encoded))
            files.chmod(path, _MODES[mode])


def _entries(files: Any, folder: str) -> Iterator[tuple[str, list[str]]]:
    for entry in files.read_dir(folder or "/"):
        path, about = f"{folder}/{entry['name']}", entry["metadata"]
        if about["file_type"] == "directory":
            yield path, ["40000", ""]
            yield from _entries(files, path)
        elif about["file_type"] == "symlink":
            yield path, ["120000", base64.b64encode(files.read_link(path).encode()).decode()]
        elif about["file_type"] == "file":
            mode = "100755" if about["mode"] & 0o100 else "100644"
            yield path, [mode, base64.b64encode(files.read_file(path)).decode()]


if __name__ == "__main__":
    main(sys.argv[1])
