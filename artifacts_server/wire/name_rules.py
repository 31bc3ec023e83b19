"""The rules for the names of namespaces and repos."""

import re

from artifacts_server.errors import InvalidInput, InvalidRepoName

MAX_REPO_NAME = 128

_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,61}[A-Za-z0-9._]")
_REPO = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_REPO_NAME - 1}}}")
_ALPHABET = "letters, digits, '.', '_' and '-', starting with a letter or digit"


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
    """A repo's name, `*`, or the start of a name followed by `*`."""
    if pattern != "*" and not (pattern.endswith("*") and _REPO.fullmatch(pattern[:-1])):
        check_repo(pattern, pointer="/repo")
    return pattern
