"""Turning a function of a transaction into an operation that a route can await."""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")


def reading(
    work: Callable[Concatenate[Transaction, P], T],
) -> Callable[Concatenate[Catalog, P], Awaitable[T]]:
    def read(catalog: Catalog, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return catalog.read(lambda tx: work(tx, *args, **kwargs))

    return read


def writing(
    work: Callable[Concatenate[Transaction, Grant, P], T], *, is_frequent: bool = False
) -> Callable[Concatenate[Catalog, Grant, P], Awaitable[T]]:
    """`work` is given the grant as it is inside the transaction."""

    def write(catalog: Catalog, grant: Grant, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        run = catalog.write_frequent if is_frequent else catalog.write
        return run(lambda tx: work(tx, credentials.confirmed(tx, grant), *args, **kwargs))

    return write
