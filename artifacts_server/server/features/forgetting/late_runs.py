"""Taking purged texts out of runs that arrive after the purge, as from an old outbox."""

from collections.abc import Sequence

from artifacts_server.common.finding import Finder
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.features.runs import rendering
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.kernel.git import text_search
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire import js_json
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_context import Usage
from artifacts_server.wire.runs import RunRecord

_USERS_TEXT = (
    *("code", "log", "result", "error", "logs", "connectors", "intent", "trailers"),
    *("session", "question", "answer", "model", "labels"),
)


def scrubbed(
    settings: Settings, redactor: Redactor, secret: bytes, runs: Sequence[RenderedRun], finder: Finder
) -> list[RenderedRun]:
    """Renders again, without the purged texts, each run that holds one."""
    scrubber = Scrubber(finder, secret)
    return [
        rendering.render(_without_text(run.record, scrubber), settings, redactor)
        if _holds(run, finder)
        else run
        for run in runs
    ]


def _holds(run: RenderedRun, finder: Finder) -> bool:
    offered = (run.example.task, run.example.question, *run.example.earlier) if run.example else ()
    texts = [run.message, *(well_formed(each).encode() for each in offered)]
    return any(map(finder.is_in, texts)) or any(
        text_search.holds(finder, each.unpack()) for each in run.files.values()
    )


def _without_text(record: RunRecord, scrubber: Scrubber) -> RunRecord:
    changed = {
        name: scrubber.value(getattr(record, name)) for name in record.model_fields_set & {*_USERS_TEXT}
    }
    if record.id:
        changed["id"] = scrubber.execution_id(record.id)
    # A count or a duration may spell the text by chance, and has no place for a replacement.
    if record.usage:
        kept = {name: count for name, count in vars(record.usage).items() if scrubber.value(count) == count}
        changed["usage"] = Usage(**kept)
    if scrubber.finds(js_json.compact(rendering.duration_of(record))):
        changed |= {"duration_ms": None} | ({} if record.updated_at is None else {"created_at": None})
    if record.example and scrubber.finds(*record.example.texts):
        changed["example"] = None
    return record.model_copy(update=changed)
