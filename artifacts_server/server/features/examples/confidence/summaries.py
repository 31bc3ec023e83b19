"""Saying in words what an example's confidence rests on."""

from artifacts_server.server.features.examples.confidence.evidence import Assessed
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.wire.examples import Evidence


def with_evidence(example: Example, assessed: Assessed) -> Example:
    confidence = assessed.confidence
    counted = {
        "independent attempts that agree": assessed.agreeing,
        "independent attempts that disagree": assessed.disagreeing,
        "runs of this program judged right": assessed.program_right,
        "runs of this program judged wrong": assessed.program_wrong,
        "automatic judges for it": assessed.judges_right,
        "automatic judges against it": assessed.judges_wrong,
        "right sessions that were shown it": example.record.times_right,
        "wrong sessions that were shown it": example.record.times_wrong,
        "steps that failed, were repeated or found nothing": assessed.trouble,
    }
    parts = [f"{words}: {count}" for words, count in counted.items() if count]
    parts += ["it copies another example"] * assessed.is_copy
    summary = f"It is an estimated {confidence:.0%} likely to be right"
    summary += f" ({'; '.join(parts)})." if parts else ", with no direct evidence."
    if confidence in (0, 1):
        summary = f"It was judged {'right' if confidence else 'wrong'}."
    counts = {name: count for name, count in assessed._asdict().items() if name != "confidence"}
    return example._replace(confidence=confidence, evidence=Evidence(**counts, summary=summary))
