"""What a request ignored, and why a list is empty, is said in the reply."""

import json
import logging

import pytest

from artifacts_server.client import ApiError, Client
from tests.support.server import Namespace, notes, result

RUN = {"code": "1", "status": "completed"}
EXAMPLE = {"scope": "lamps", "task": "t", "question": "How many?"}


@pytest.mark.parametrize(
    ("method", "route", "body", "told"),
    [
        ("POST", "/runs", RUN | {"calls": []}, "field 'calls': did you mean 'log'?"),
        ("POST", "/runs", RUN | {"created_at": 1}, "field 'created_at': did you mean 'createdAt'?"),
        (
            "POST",
            "/runs",
            RUN | {"example": EXAMPLE | {"okay": 0}},
            "field 'example.okay': did you mean 'ok'?",
        ),
        (
            "POST",
            "/runs/batch",
            {"runs": [RUN | {"reslt": 1}] * 50},
            "field 'runs.reslt': did you mean 'result'?",
        ),
        (
            *("POST", "/commits"),
            {"message": "m", "changes": [{"path": "a", "content": "", "mod": "100755"}]},
            "field 'changes.mod': did you mean 'mode'?",
        ),
        ("PATCH", "", {"readonly": True}, "field 'readonly': did you mean 'read_only'?"),
        ("GET", "/runs?staus=error", None, "query parameter 'staus': did you mean 'status'?"),
        ("GET", "?verbose=1", None, "query parameter 'verbose': this route takes none"),
        ("POST", "/runs?branch=x", RUN, "query parameter 'branch': this route takes none"),
        ("DELETE", "", {"dry_run": True}, "field 'dry_run': this route takes none"),
    ],
)
def test_an_ignored_field_is_named_once(repo, method, route, body, told):
    reply = repo.request(method, route, json=body)
    assert reply.is_success and notes(reply) == [f"Ignored the unknown {told}"]


def test_messages_are_bounded_and_come_with_refusals_and_files_too(repo):
    assert notes(repo.post_run(log=[{"anything": 1}], result={"goes": 1})) == []
    many = notes(repo.post_run(**{f"{'x' * 500}{number}": 1 for number in range(1000)}))
    assert len(many) <= 21 and "more unknown fields" in many[-1] and max(map(len, many)) < 500
    refused = repo.request("POST", "/runs", json={"cod": "1", "status": "completed"})
    assert refused.status_code == 400 and "did you mean 'code'?" in notes(refused)[0]
    assert "but the first" in notes(repo.request("GET", "/runs?status=error&status=completed"))[0]
    [told] = json.loads(repo.get("/archive", reff="v1").headers["Artifacts-Messages"])
    assert "did you mean 'ref'?" in told["message"]


def test_the_client_logs_each_once_and_the_cli_prints_them(repo, caplog):
    with Client(repo.server.url, repo.server.admin) as client, caplog.at_level(logging.WARNING):
        for _ in range(3):
            client.record_run(repo.full_name, RUN | {"calls": []})
        with pytest.raises(ApiError):
            client.record_run(repo.full_name, {"cod": "1"})
    assert [each.partition(":")[0] for each in caplog.messages] == [
        "Ignored the unknown field 'calls'",
        "Ignored the unknown field 'cod'",
    ]
    pushed = repo.server.cli("run", "push", repo.full_name, "-", input=json.dumps(RUN | {"calls": []}))
    assert pushed.stderr == "artifacts: Ignored the unknown field 'runs.calls': did you mean 'log'?\n"


def test_a_mistyped_name_gets_a_hint(server):
    namespace, mistyped = Namespace(server, "lighthouse"), Namespace(server, "lihgthouse")
    repo = namespace.repo()
    repo.record(example=EXAMPLE), repo.record(example=EXAMPLE | {"scope": "payments"})
    for route in ("/runs", "/repos", "/examples", "/events", "/tokens", "/webhooks"):
        reply = mistyped.get(route)
        assert result(reply) == []
        assert notes(reply) == ["The namespace 'lihgthouse' does not exist: did you mean 'lighthouse'?"]
    assert notes(mistyped.get("/runs", mistyped.mint("*"))) == ["The namespace 'lihgthouse' does not exist"]
    assert notes(namespace.get("/runs", status="error")) == []

    def search(scope, token=None):
        return notes(
            namespace.request("POST", "/examples/search", token, json={"scope": scope, "question": "q"})
        )

    hint = ["The example scope 'lamp' has no examples: did you mean 'lamps'?"]
    assert search("lamp") == notes(namespace.get("/examples", scope="lamp")) == hint
    assert search("payment", repo.mint(examples=["payment"])) == [
        "The example scope 'payment' has no examples"
    ]
    assert notes(repo.get("/log", ref="mian")) == ["No commit goes by the name 'mian'"]
    assert notes(namespace.get("/events", repo="agnet")) == ["No repo is named 'agnet'"]
    assert "did you mean 'lighthouse'?" in server.cli("run", "log", "lighthous").stderr
