"""Refusals whose message is meant for the caller. `web.refusals` maps them to HTTP."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

UNTIL_MENDED_SECONDS = 5
"""The `retry_after` of a write that has to wait until somebody mends its repo."""


class Refusal(Exception):
    """A request that is refused. `pointer` is the JSON pointer of the field at fault."""

    def __init__(self, message: str, *, pointer: str | None = None, retry_after: int | None = None) -> None:
        """`retry_after` says that the request itself is sound, and in how many seconds to send it again."""
        super().__init__(message)
        self.pointer = pointer
        self.retry_after = retry_after


class CredentialMissing(Refusal):
    pass


class CredentialMalformed(Refusal):
    pass


class CredentialInvalid(Refusal):
    pass


class Forbidden(Refusal):
    pass


class InvalidInput(Refusal):
    pass


class InvalidRepoName(InvalidInput):
    pass


class InvalidTtl(InvalidInput):
    pass


class UnsupportedType(InvalidInput):
    pass


class Unsupported(Refusal):
    """A sound request for something that this server cannot do."""


class NotAGitRemote(InvalidInput):
    pass


class RemoteWantsCredentials(Refusal):
    pass


class NotFound(Refusal):
    pass


class Conflict(Refusal):
    pass


class NamespaceNotEmpty(Conflict):
    pass


class MergeConflict(Conflict):
    def __init__(self, message: str, result: object) -> None:
        super().__init__(message)
        self.result = result


class NotMergeable(Conflict):
    """A merge that no resolution and no retry would help."""


class BeyondTheEnd(Refusal):
    """A byte range that starts after the file's last byte."""


class Stalled(Refusal):
    pass


class TooLarge(Refusal):
    @classmethod
    def over(cls, what: str, limit: int, setting: str | None = None) -> "TooLarge":
        source = f" (ARTIFACTS_{setting})" if setting else ""
        return cls(f"{what} is larger than the limit of {_size(limit)}{source}")


class OverLimit(Refusal):
    """A request that exceeds a rate or a quota that somebody has set."""


class Unavailable(Refusal):
    """A passing failure, after which the same request can succeed."""


class Outage(Unavailable):
    """A cluster's database or bucket does not answer. That is logged once, when it begins."""


class CannotStart(Exception):
    """The server, or a command on its data, must not go on with this machine, folder or configuration."""


@contextmanager
def at_fault(pointer: str, name: str) -> Iterator[None]:
    """Says which of a request's several parts a refusal is about. With no pointer, there is only one."""
    try:
        yield
    except Refusal as refusal:
        if not pointer:
            raise
        refusal.args, refusal.pointer = (f"{name[:200]}: {refusal}",), pointer + (refusal.pointer or "")
        raise


class pointing_at:
    """Puts `pointer` before a refusal's own, as `at_fault` does, for a part that has no name.

    It is a class because that costs each run less than a generator does.
    """

    def __init__(self, pointer: str) -> None:
        self._pointer = pointer

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        if isinstance(failure, Refusal):
            failure.pointer = self._pointer + (failure.pointer or "") or None


def is_disk_full(failure: BaseException) -> bool:
    return isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count:,} bytes"
