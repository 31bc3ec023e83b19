"""Refusing at once a run that no server would take, while its caller can still mend it."""

from typing import Any

from pydantic import ValidationError

from artifacts_server.client.failures import ArtifactsError
from artifacts_server.client.requests import split_repo
from artifacts_server.common.defaults import DEEPEST_RUN
from artifacts_server.common.validation import Problem
from artifacts_server.errors import Refusal
from artifacts_server.wire import js_json, name_rules, run_message
from artifacts_server.wire.runs import RunRecord


def check(repo: str, fields: dict[str, Any], content: bytes = b"") -> None:
    """`content` is `fields` as JSON, to check its depth. Limits that settings decide are not known here."""
    namespace, name = split_repo(repo)
    try:
        name_rules.check_namespace(namespace)
        name_rules.check_repo(name)
        record = RunRecord.model_validate(fields)
        run_message.of_record(record, record.id or "")
    except ValidationError as invalid:
        raise ArtifactsError(f"the run is not valid: {Problem.first_of(invalid).describe()}") from None
    except Refusal as refusal:
        raise ArtifactsError(f"the run is not valid: {refusal}") from None
    if js_json.deeper_than(fields, content, DEEPEST_RUN + 1):
        raise ArtifactsError(f"the run is not valid: it nests deeper than {DEEPEST_RUN} levels")
