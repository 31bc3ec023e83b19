"""Replacing one text, in each of the forms in which a run may hold it."""

import json
import re

from artifacts_server.wire.runs import HIDDEN

SHORTEST_REMNANT = 6

_HIDDEN = HIDDEN.encode()


class Scrubber:
    def __init__(self, text: str) -> None:
        forms = {text, re.sub(r"\r?\n", "\n", text), re.sub(r"\r?\n", "\r\n", text)}
        # A JSON string, and one inside another, as in a tool's result that is itself JSON.
        for _ in range(2):
            forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (False, True)}
        self.spellings = sorted((form.encode() for form in forms), key=len, reverse=True)
        self._text = text.encode()

    def data(self, data: bytes) -> bytes:
        for spelling in self.spellings:
            data = data.replace(spelling, _HIDDEN)
        return data

    def message(self, message: bytes) -> bytes:
        """A run's subject may have been cut short in the middle of the text."""
        subject, newline, rest = self.data(message).partition(b"\n")
        if subject.endswith(b"..."):
            kept = subject[:-3].removesuffix("\ufffd".encode())
            starts = range(max(0, len(kept) - len(self._text)), len(kept) - SHORTEST_REMNANT + 1)
            subject = next(
                (kept[:at] + _HIDDEN for at in starts if self._text.startswith(kept[at:])), subject
            )
        return subject + newline + rest

    def text(self, text: str) -> str:
        return self.message(text.encode()).decode("utf-8", "replace")
