"""The rules for the names of namespaces, repos and paths."""

import re

from artifacts_server.errors import InvalidInput, InvalidRepoName

MAX_REPO_NAME = 128

_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,61}[A-Za-z0-9._]")
_REPO = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_REPO_NAME - 1}}}")
_ALPHABET = "letters, digits, '.', '_' and '-', starting with a letter or digit"

MAX_PATH_BYTES = 4000
MAX_NAME_BYTES = 255
MAX_DEPTH = 64
# What Windows and macOS also take for ".git": a short name, trailing dots, and invisible characters.
_INVISIBLE = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_DOT_GIT = re.compile(rb"(?:^|\\)(?:\.git|git~1)[. ]*(?:\Z|[\\:])", re.IGNORECASE)
_MAYBE_SPECIAL = re.compile(rb"\.git(?!ignore\Z|keep\Z|hub\Z)|~[0-9]", re.IGNORECASE)


def check_namespace(name: str) -> str:
    if not _NAMESPACE.fullmatch(name):
        rule = f"use 2 to 63 {_ALPHABET} and not ending in '-'"
        raise InvalidInput(f"Invalid namespace name: {rule}", pointer="/namespace")
    return name


def check_repo(name: str, pointer: str = "/name") -> str:
    if not _REPO.fullmatch(name) or name.lower().endswith(".git"):
        rule = f"use at most {MAX_REPO_NAME} {_ALPHABET} and not ending in '.git'"
        raise InvalidRepoName(f"Invalid repo name: {rule}", pointer=pointer)
    return name


def check_pattern(pattern: str) -> str:
    """Refuses a pattern unless it is a repo's name, `*`, or the start of a name followed by `*`."""
    if pattern != "*" and not (pattern.endswith("*") and _REPO.fullmatch(pattern[:-1])):
        check_repo(pattern, pointer="/repo")
    return pattern


def size_problem(length: int, depth: int, longest_name: int) -> str | None:
    if length > MAX_PATH_BYTES or depth > MAX_DEPTH or longest_name > MAX_NAME_BYTES:
        return f"it may have {MAX_PATH_BYTES:,} bytes, {MAX_DEPTH} levels and {MAX_NAME_BYTES} bytes a name"
    return None


def path_problem(path: bytes) -> str | None:
    """Says why a path cannot be committed, or returns None if it can."""
    names = path.split(b"/")
    if too_large := size_problem(len(path), len(names), max(map(len, names))):
        return too_large
    if b"\0" in path or any(name in (b"", b".", b"..") for name in names):
        return "it must be relative, with no empty name, '.', '..' or NUL"
    if any(_DOT_GIT.search(_INVISIBLE.sub(b"", name)) for name in names):
        return "git refuses '.git', however it is spelled"
    return None


def may_be_special(name: bytes) -> bool:
    """Says whether git might have rules for an entry of this name, as it has for `.gitmodules`."""
    return bool(_MAYBE_SPECIAL.search(name if name.isascii() else _INVISIBLE.sub(b"", name)))
