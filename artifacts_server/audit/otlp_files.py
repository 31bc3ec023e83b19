"""Files of OTLP's JSON, as a collector's file exporter writes them: a request on each line."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from artifacts_server.client import ArtifactsError
from artifacts_server.errors import Refusal
from artifacts_server.traces import assembly, conventions, otlp_json
from artifacts_server.traces.spans import Span

_SIGNALS = ("resourceSpans", "resourceMetrics", "resourceLogs")


def is_item(item: Mapping[str, Any]) -> bool:
    return "resourceSpans" in item and "status" not in item


def to_records(requests: Sequence[tuple[str, Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """Each request comes with where it is. The runs are those that the server would make of them."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    for where, request in requests:
        if request and not any(signal in request for signal in _SIGNALS):
            raise ArtifactsError(f"{where}: a file of traces must hold nothing else")
        try:
            for given in otlp_json.read(request):
                if not conventions.has_valid_ids(given):
                    raise ArtifactsError(f"{where}: {conventions.ID_RULE}")
                traces[given.trace_id].append(conventions.read(given))
        except Refusal as refusal:
            raise ArtifactsError(f"{where}: {refusal}") from None
    works = [work for trace_id, spans in traces.items() for work in assembly.assemble(trace_id, spans)]
    if not works:
        raise ArtifactsError("none of the file's spans has to do with an agent")
    works.sort(key=lambda work: work.records[-1]["updatedAt"])
    return [record for work in works for record in work.records]
