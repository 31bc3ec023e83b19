"""The rules for names, and the making of ids."""

import re
import secrets
import string
import threading
import time

from artifacts_server.errors import InvalidInput, InvalidRepoName
from artifacts_server.git import refs

MAX_REPO_NAME = 128

_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,61}[A-Za-z0-9._]")
_REPO = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_REPO_NAME - 1}}}")
_BRANCH = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,255}")
_ALPHABET = "letters, digits, '.', '_' and '-', starting with a letter or digit"
_DIGITS = string.digits + string.ascii_lowercase

_id_lock = threading.Lock()
_last_microsecond = 0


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


def branch_ref(branch: str, pointer: str) -> bytes:
    if (
        not _BRANCH.fullmatch(branch)
        or branch == "HEAD"
        or refs.name_problem(refs.BRANCHES + branch.encode())
    ):
        rule = "use at most 256 letters, digits, '.', '_', '-' and '/', in a form that git allows"
        raise InvalidInput(f"Invalid branch name: {rule}", pointer=pointer)
    return refs.BRANCHES + branch.encode()


def is_id(text: str) -> bool:
    return text.isascii() and text.isalnum()


def new_id() -> str:
    """16 characters of 0-9a-z. Ids sort by age, which keeps new catalog rows on the same few pages."""
    global _last_microsecond
    with _id_lock:
        _last_microsecond = max(_last_microsecond + 1, time.time_ns() // 1000)
        number = _last_microsecond * 36**5 + secrets.randbelow(36**5)
    digits = []
    for _ in range(16):
        number, digit = divmod(number, 36)
        digits.append(_DIGITS[digit])
    return "".join(reversed(digits))
