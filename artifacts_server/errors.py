"""Refusals whose message is meant for the caller. `web.refusals` maps them to HTTP."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class Refusal(Exception):
    def __init__(self, message: str, *, pointer: str | None = None) -> None:
        super().__init__(message)
        self.pointer = pointer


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


class BeyondTheEnd(Refusal):
    """A byte range that starts after the file's last byte."""


class Stalled(Refusal):
    pass


class TooLarge(Refusal):
    @classmethod
    def over(cls, what: str, limit: int, setting: str | None = None) -> "TooLarge":
        source = f" (ARTIFACTS_{setting})" if setting else ""
        return cls(f"{what} is larger than the limit of {_size(limit)}{source}")


class Unavailable(Refusal):
    """The same request can succeed later."""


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
        raise type(refusal)(f"{name[:200]}: {refusal}", pointer=pointer + (refusal.pointer or "")) from None


def is_disk_full(failure: BaseException) -> bool:
    return isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count:,} bytes"
