"""The rule for the name of a new branch, and the making of ids."""

import re
import secrets
import string
import threading
import time

from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.git import refs

_BRANCH = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,255}")
_DIGITS = string.digits + string.ascii_lowercase

_id_lock = threading.Lock()
_last_microsecond = 0


def branch_ref(branch: str, pointer: str) -> bytes:
    """Validates the name of a new branch, and returns its full ref name."""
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
    """Makes an id of 16 characters of 0-9a-z. Ids sort by age, which keeps new rows on the same pages."""
    global _last_microsecond
    with _id_lock:
        _last_microsecond = max(_last_microsecond + 1, time.time_ns() // 1000)
        number = _last_microsecond * 36**5 + secrets.randbelow(36**5)
    digits = []
    for _ in range(16):
        number, digit = divmod(number, 36)
        digits.append(_DIGITS[digit])
    return "".join(reversed(digits))
