"""Reading `ARTIFACTS_*` variables, for the server's settings and the agents' alike."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings

from artifacts_server.common.validation import Problem
from artifacts_server.errors import CannotStart

Model = TypeVar("Model", bound=BaseSettings)


def comma_separated(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def from_environment(model: type[Model], flags: Mapping[str, Any]) -> Model:
    """Flags that were given win over the environment."""
    try:
        return model(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as invalid:
        [name, *_], cause = Problem.first_of(invalid)
        raise CannotStart(f"ARTIFACTS_{name.upper()}: {cause}") from None
