"""Replacing one text, in each of the forms in which a run may hold it."""

import hmac
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus

from artifacts_server.wire import lfs
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import EXECUTION_TRAILER, HIDDEN, MAX_ID_CHARACTERS

SHORTEST_REMNANT = 6

_HIDDEN = HIDDEN.encode()
_EXECUTION_ID = re.compile(rb"(?im)^(%s[ \t]*:[ \t]*)(.*?)(?=[ \t\r]*$)" % EXECUTION_TRAILER.encode())
_CONTEXT = re.compile(rb"(?im)^(%s: )(.*)" % CONTEXT_TRAILER.encode())
_JSON_SCALAR = re.compile(rb'"(?P<string>(?:[^"\\]++|\\.)*+)"|[^\s"\[\]{},:]++')
_JSON_ESCAPE = re.compile(rb"\\u[0-9a-fA-F]{4}|\\.")


def _in_json(form: str) -> set[str]:
    """As JavaScript and Python write it, and as PHP, Go and .NET do."""
    plain, in_ascii = (json.dumps(form, ensure_ascii=only)[1:-1] for only in (False, True))
    return {
        *(plain, in_ascii),
        in_ascii.replace("/", "\\/"),
        re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", plain),
        re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda digits: digits[0].upper(), in_ascii),
    }


def _escaped(text: str) -> set[str]:
    """As URLs, HTML, Python's bytes and git's paths have it."""
    in_urls = {quote(text), quote(text, safe=""), quote_plus(text)}
    return {
        *in_urls,
        *(re.sub("%..", lambda escape: escape[0].lower(), form) for form in in_urls),
        *(html.escape(text, quotes) for quotes in (False, True)),
        *(
            "".join(chr(byte) if byte < 128 else spelling % byte for byte in text.encode())
            for spelling in (r"\x%02x", r"\%03o")
        ),
    }


class Scrubber:
    def __init__(self, text: str, secret: bytes = b"") -> None:
        """`secret` keeps the new id of a run from confirming a guess of its old one."""
        self._secret = secret
        forms = {text, re.sub(r"\r?\n", "\n", text), re.sub(r"\r?\n", "\r\n", text), *_escaped(text)}
        # A JSON string, and one inside another, as in a tool's result that is itself JSON.
        for _ in range(2):
            forms = forms.union(*map(_in_json, forms))
        spellings = {form.encode() for form in forms}
        with suppress(UnicodeEncodeError):  # A commit may name this encoding, and is then shown decoded.
            spellings.add(text.encode("cp1252"))
        self.spellings = sorted(spellings, key=len, reverse=True)
        self._any = re.compile(b"|".join(map(re.escape, self.spellings)))
        self._text = text.encode()
        self.pointers: dict[str, str] = {}
        """By the oid of each LFS object that holds the text, the pointer that replaces its own."""

    def data(self, data: bytes) -> bytes:
        return self._any.sub(_HIDDEN, data)

    def is_in(self, blocks: Iterable[bytes]) -> bool:
        window = b""
        for block in blocks:
            window = window[-len(self.spellings[0]) :] + block
            if any(spelling in window for spelling in self.spellings):
                return True
        return False

    def stream(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """As `data`, for a file that does not fit in memory."""
        unread = b""
        for block in blocks:
            unread += block
            # A match that starts later than this may go on in the next block.
            settled = max(0, len(unread) - len(self.spellings[0]))
            for match in self._any.finditer(unread):
                if match.start() < settled < match.end():
                    settled = match.end()
                    break
            yield self.data(unread[:settled])
            unread = unread[settled:]
        yield self.data(unread)

    def file(self, data: bytes) -> bytes:
        """JSON and JSON Lines stay valid, also where the text is a bare number or cuts an escape."""
        if (pointer := lfs.read_pointer(data)) and pointer.oid in self.pointers:
            return self.pointers[pointer.oid].encode()
        scrubbed = self.data(data)
        return scrubbed if scrubbed == data or _is_json(scrubbed) or not _is_json(data) else self._json(data)

    def _json(self, source: bytes) -> bytes:
        found = [match.span() for match in self._any.finditer(source)]
        ends = [end for _, end in found]

        def scrubbed(scalar: re.Match[bytes]) -> bytes:
            start, end = scalar.span("string" if scalar["string"] is not None else 0)
            hits, next_hit = [], bisect_right(ends, start)
            while next_hit < len(found) and found[next_hit][0] < end:
                hits.append((found[next_hit][0] - start, found[next_hit][1] - start))
                next_hit += 1
            return b'"%s"' % _without(source[start:end], hits) if hits else scalar[0]

        return _JSON_SCALAR.sub(scrubbed, source)

    def message(self, message: bytes) -> bytes:
        """A run's subject may have been cut short in the middle of the text, or at its first line break."""
        message = _EXECUTION_ID.sub(lambda line: line[1] + self._execution_id(line[2]), message)
        message = _CONTEXT.sub(lambda line: line[1] + self.file(line[2]), message)
        subject, newline, rest = self.data(message).partition(b"\n")
        if len(line := self._text.partition(b"\n")[0].strip()) >= SHORTEST_REMNANT and subject.endswith(line):
            subject = subject.removesuffix(line) + _HIDDEN
        if subject.endswith(b"..."):
            kept = subject[:-3].removesuffix("\ufffd".encode())
            starts = range(max(0, len(kept) - len(self._text)), len(kept) - SHORTEST_REMNANT + 1)
            subject = next(
                (kept[:at] + _HIDDEN for at in starts if self._text.startswith(kept[at:])), subject
            )
        return subject + newline + rest

    def execution_id(self, old: str) -> str:
        return self._execution_id(old.encode()).decode("utf-8", "replace")

    def _execution_id(self, old: bytes) -> bytes:
        """Two ids must stay different, or the later run would pass for a repeat of the earlier."""
        if (scrubbed := self.data(old)) == old:
            return old
        kept = scrubbed.decode("utf-8", "replace")[: MAX_ID_CHARACTERS - 17]
        return self.data(f"{kept}-{hmac.digest(self._secret, old, 'sha256').hex()[:16]}".encode())

    def text(self, text: str) -> str:
        return self.message(text.encode()).decode("utf-8", "replace")

    def finds(self, *texts: str | None) -> bool:
        return any(text and self.text(text) != text for text in texts)


def _without(content: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """Of a JSON string. An escape that a span cuts goes with it."""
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
