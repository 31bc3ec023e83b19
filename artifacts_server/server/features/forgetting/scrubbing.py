"""Replacing a purged text, so that JSON stays valid and runs stay distinct."""

import base64
import hmac
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from artifacts_server.common.finding import Finder
from artifacts_server.server.kernel.git import text_search
from artifacts_server.wire import lfs
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import BINARY_TAG, EXECUTION_TRAILER, HIDDEN, MAX_ID_CHARACTERS

SHORTEST_REMNANT = 6

_HIDDEN = HIDDEN.encode()
_EXECUTION_ID = re.compile(rb"(?im)^(%s[ \t]*:[ \t]*)(.*?)(?=[ \t\r]*$)" % EXECUTION_TRAILER.encode())
_CONTEXT = re.compile(rb"(?im)^(%s: )(.*)" % CONTEXT_TRAILER.encode())
_JSON_SCALAR = re.compile(rb'"(?P<string>(?:[^"\\]++|\\.)*+)"|[^\s"\[\]{},:]++')
_JSON_ESCAPE = re.compile(rb"\\u[0-9a-fA-F]{4}|\\.")


class Scrubber:
    """A replacer of one purged text in files, messages, ids and JSON values."""

    def __init__(self, finder: Finder, secret: bytes = b"", text: str = "") -> None:
        """Sets up a scrubber. `secret` keeps the new id of a run from confirming a guess of its old one.

        With the `text` itself, it also finds the start of it at the end of a subject that was cut short.
        """
        self.finder, self._secret, self._text = finder, secret, text.encode()
        self.pointers: dict[str, str] = {}
        """The new pointer for each LFS object that holds the text, by the object's old oid."""

    def data(self, data: bytes) -> bytes:
        return self.finder.replaced(data, _HIDDEN)

    def stream(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Scrubs a file that does not fit in memory, block by block."""
        unread = b""
        for block in blocks:
            unread += block
            # A match that starts later than this may go on in the next block.
            settled = max(0, len(unread) - self.finder.reach)
            settled = unread.rfind(b"\n", 0, settled) + 1 or settled
            settled = next(
                (end for start, end in self.finder.spans(unread) if start < settled < end), settled
            )
            yield self.data(unread[:settled])
            unread = unread[settled:]
        yield self.data(unread)

    def file(self, data: bytes) -> bytes:
        """Scrubs a file. JSON and JSON Lines stay valid, even if the text is a number or cuts an escape."""
        if (pointer := lfs.read_pointer(data)) and pointer.oid in self.pointers:
            return self.pointers[pointer.oid].encode()
        data = text_search.TAGGED_BYTES.sub(lambda found: found[1] + self._base64(found[2]), data)
        scrubbed = self.data(data)
        return scrubbed if scrubbed == data or _is_json(scrubbed) or not _is_json(data) else self._json(data)

    def _base64(self, encoded: bytes) -> bytes:
        with suppress(ValueError):
            if self.finder.is_in(decoded := base64.b64decode(encoded)):
                return base64.b64encode(self.data(decoded))
        return encoded

    def value(self, value: Any) -> Any:
        """Scrubs a JSON value, with its keys and numbers."""
        if isinstance(value, list):
            return [*map(self.value, value)]
        if isinstance(value, dict):
            is_bytes = BINARY_TAG in value and isinstance(value.get("data"), str)
            decoded = (
                {"data": self._base64(value["data"].encode(errors="replace")).decode()} if is_bytes else {}
            )
            return {self.value(key): self.value(each) for key, each in (value | decoded).items()}
        if value is None or isinstance(value, bool):
            return value
        data = well_formed(str(value)).encode()
        return self.data(data).decode("utf-8", "replace") if self.finder.is_in(data) else value

    def _json(self, source: bytes) -> bytes:
        found = self.finder.spans(source)
        ends = [end for _, end in found]

        def scrubbed(scalar: re.Match[bytes]) -> bytes:
            start, end = scalar.span("string" if scalar["string"] is not None else 0)
            hits, next_hit = [], bisect_right(ends, start)
            while next_hit < len(found) and found[next_hit][0] < end:
                hits.append((found[next_hit][0] - start, found[next_hit][1] - start))
                next_hit += 1
            return b'"%s"' % _hide_spans(source[start:end], hits) if hits else scalar[0]

        return _JSON_SCALAR.sub(scrubbed, source)

    def message(self, message: bytes) -> bytes:
        """Scrubs a commit message.

        A run's subject may have been cut short in the middle of the text, or at its first line break.
        """
        message = _EXECUTION_ID.sub(lambda line: line[1] + self._execution_id(line[2]), message)
        message = _CONTEXT.sub(lambda line: line[1] + self.file(line[2]), message)
        subject, newline, rest = self.data(message).partition(b"\n")
        if len(
            line := self._text.partition(b"\n")[0].strip()
        ) >= SHORTEST_REMNANT and subject.lower().endswith(line.lower()):
            subject = subject[: -len(line)] + _HIDDEN
        if subject.endswith(b"..."):
            kept = subject[:-3].removesuffix("\ufffd".encode())
            starts = range(max(0, len(kept) - len(self._text)), len(kept) - SHORTEST_REMNANT + 1)
            subject = next(
                (kept[:at] + _HIDDEN for at in starts if self._text.lower().startswith(kept[at:].lower())),
                subject,
            )
        return subject + newline + rest

    def execution_id(self, old: str) -> str:
        return self._execution_id(old.encode()).decode("utf-8", "replace")

    def _execution_id(self, old: bytes) -> bytes:
        """Scrubs an id and adds a digest of the old one, so that no run passes for a repeat of another."""
        if (scrubbed := self.data(old)) == old:
            return old
        kept = scrubbed.decode("utf-8", "replace")[: MAX_ID_CHARACTERS - 17]
        return self.data(f"{kept}-{hmac.digest(self._secret, old, 'sha256').hex()[:16]}".encode())

    def text(self, text: str) -> str:
        return self.message(text.encode()).decode("utf-8", "replace")

    def finds(self, *texts: str | None) -> bool:
        return any(text and self.text(text) != text for text in texts)


def _hide_spans(content: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """Hides these spans of a JSON string. An escape that a span cuts goes with it."""
    around = {at: escape.span() for escape in _JSON_ESCAPE.finditer(content) for at in range(*escape.span())}
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(content[position : max(position, around.get(start, (start,))[0])])
        position = around.get(end - 1, (0, end))[1]
    return _HIDDEN.join([*pieces, content[position:]])


def _is_json(data: bytes) -> bool:
    def parses(documents: Iterable[bytes]) -> bool:
        try:
            for document in documents:
                json.loads(document, parse_int=str)
        except (ValueError, RecursionError):
            return False
        return True

    return parses([data]) or parses(filter(bytes.strip, data.split(b"\n")))
