"""Checking what users hand in against a model, with a refusal that names the field."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from artifacts_server.client import ArtifactsError
from artifacts_server.common.validation import Problem

Model = TypeVar("Model", bound=BaseModel)


def checked(model: type[Model], value: Any, where: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        raise ArtifactsError(": ".join(filter(None, [where, Problem.first_of(invalid).describe()]))) from None
