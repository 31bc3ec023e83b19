"""Schemathesis, on the server's own description of itself."""

import os
from contextlib import ExitStack

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from artifacts_server.server.web.rest import ENDPOINTS
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, bearer, result

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 12))


def without_far_bounds(part):
    """No generated text gets near them, and crossing each with its pattern would take most of the time."""
    is_far = "pattern" in part and isinstance(part.get("maxLength"), int) and part["maxLength"] > 1000
    return {key: value for key, value in part.items() if not (is_far and key == "maxLength")}


@pytest.fixture(scope="module")
def schema(server):
    described = server.api.get(f"{server.url}/openapi.json").json(object_hook=without_far_bounds)
    return schemathesis.openapi.from_dict(described)


def test_the_description_is_valid_and_complete(server):
    schema = schemathesis.openapi.from_dict(server.api.get(f"{server.url}/openapi.json").json())
    schema.validate()
    assert sorted(each.ok().definition.raw["operationId"] for each in schema.get_all_operations()) == sorted(
        each.handler.__name__ for each in ENDPOINTS
    )


@pytest.mark.parametrize("name", [each.handler.__name__ for each in ENDPOINTS])
def test_no_request_breaks_the_server(schema, server, name):
    repo = Namespace(server, f"fuzz-{name}").create()
    sha = repo.record(id="run")
    tree = result(repo.get("/tree"))
    real = {
        "namespace": repo.namespace.name,
        "repo": repo.name,
        "run": "run",
        "ref": "main",
        "name": "main",
        "path": "run.js",
    }
    real["hash"] = tree["entries"][0]["hash"] if name == "read_blob" else sha
    operation = schema.find_operation_by_id(name)

    @settings(max_examples=EXAMPLES)
    @given(
        st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]),
        st.integers(0, 9),
    )
    def check(case, kept):
        # Most requests are pointed at what exists, or they would get no further than a 404.
        for position, key in enumerate(case.path_parameters or {}):
            if key in real and position != kept:
                case.path_parameters[key] = real[key]
        if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
            case.body["url"] = receiver.url  # The server must not call a made-up host.
        if "wait" in (case.query or {}):
            case.query["wait"] = 0
        response = case.call(base_url=f"{server.url}/v1", headers=bearer(server.admin))
        # A URL that is too long, or names no route, is refused in plain text.
        routed = response.status_code not in (400, 404, 405) or b'"errors"' in response.content
        checks = [response_schema_conformance, content_type_conformance] if routed else []
        case.validate_response(response, checks=[not_a_server_error, *checks])

    with Endpoint(lambda _: (204, b"")) as receiver, ExitStack() as after:
        after.callback(repo.request, "DELETE", "/upstream")  # Or a schedule would outlast the receiver.
        check()
        repo.request("DELETE")
        repo.namespace.request("DELETE")
