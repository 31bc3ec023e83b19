"""Turning what a command can expect to go wrong into one line."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from artifacts_server.errors import CannotStart, Unavailable

_EXTRAS = {
    **dict.fromkeys(["_quickjs", "pydantic_monty", "openai", "mcp", "httpx2"], "agents"),
    **dict.fromkeys(["bashkit", "uvicorn", "starlette", "tree_sitter", "tree_sitter_javascript"], "agents"),
    **dict.fromkeys(["psycopg", "obstore", "botocore"], "cluster"),
}


@contextmanager
def explained() -> Iterator[None]:
    from artifacts_server.client import ArtifactsError

    try:
        yield
    except ModuleNotFoundError as missing:
        if not (extra := _EXTRAS.get(missing.name or "")):
            raise
        raise click.ClickException(f"this needs an extra: in a clone, run pip install '.[{extra}]'") from None
    except (ArtifactsError, CannotStart, Unavailable) as failure:
        raise click.ClickException(str(failure)) from None
    except OSError as problem:
        raise click.ClickException(f"{problem.filename or 'a file'}: {problem.strerror}") from None
