"""Paths inside a tree."""

from artifacts_server.server.kernel.git.refs import name_from_text

TreePath = tuple[bytes, ...]


def split(text: str) -> TreePath:
    """Splits a path that is to be read, where stray slashes and "." do no harm. The root is ()."""
    return tuple(name for name in name_from_text(text).split(b"/") if name not in (b"", b"."))
