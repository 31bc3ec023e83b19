"""What a replay says, and how it compares values."""

import glob
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from artifacts_server.codemode.sandboxes.bridge import NOTHING
from artifacts_server.wire.runs import HIDDEN


class Difference(BaseModel):
    kind: Literal["call", "result", "unrecorded"]
    message: str
    seq: int | None = None
    path: str | None = None
    """The path of the first field that differs."""
    recorded: Any = None
    replayed: Any = None


class Replayed(BaseModel):
    """The result of a replay."""

    run: str
    matched_calls: int
    recorded_calls: int
    difference: Difference | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def same(self) -> bool:
        return not self.difference


def first_difference(recorded: Any, replayed: Any, path: str) -> str | None:
    """Finds the path of the first field that differs. Text that was hidden in the recording matches any."""
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        pairs = [
            (recorded.get(key, NOTHING), replayed.get(key, NOTHING), f"{path}.{key}")
            for key in recorded | replayed
        ]
    elif isinstance(recorded, list) and isinstance(replayed, list):
        zipped = zip_longest(recorded, replayed, fillvalue=NOTHING)
        pairs = [(was, now, f"{path}[{index}]") for index, (was, now) in enumerate(zipped)]
    elif isinstance(recorded, str) and isinstance(replayed, str) and HIDDEN in recorded:
        return None if fnmatchcase(replayed, "*".join(map(glob.escape, recorded.split(HIDDEN)))) else path
    else:
        return (
            None
            if recorded == replayed and isinstance(recorded, bool) == isinstance(replayed, bool)
            else path
        )
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)
