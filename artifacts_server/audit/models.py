"""Checking what users hand in against a model, with a refusal that names the field."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from artifacts_server.client import ArtifactsError

Model = TypeVar("Model", bound=BaseModel)


def checked(model: type[Model], value: Any, where: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        problem = invalid.errors(include_input=False)[0]
        cause = "it must be a JSON object" if problem["type"] == "model_type" else problem["msg"]
        raise ArtifactsError(
            ": ".join(filter(None, [where, ".".join(map(str, problem["loc"])), cause]))
        ) from None
