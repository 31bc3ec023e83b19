"""The models of a namespace's own prices."""

from typing import Annotated

from pydantic import Field

from artifacts_server.wire.base import Result, RightsBody
from artifacts_server.wire.run_context import Name

MAX_PRICES = 500

_Dollars = Annotated[float, Field(ge=0, le=1e6)]


class SetPrice(RightsBody):
    """Dollars for a million tokens. A misspelt field is refused, since it would give a wrong cost."""

    input: _Dollars
    cached: _Dollars | None = Field(
        None, description="By default, cached tokens cost as much as other input."
    )
    output: _Dollars


class SetPrices(RightsBody):
    models: dict[Name, SetPrice] = Field(max_length=MAX_PRICES)


class Price(Result):
    input: float
    cached: float
    output: float


class Prices(Result):
    models: dict[str, Price]
