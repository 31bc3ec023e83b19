"""The tools of the agents in this folder, and the tracing that their users would set up."""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

QUESTION = "What do a lamp and a bulb cost?"


def price(item: str) -> int:
    """Gives an item's price.

    Args:
        item: Its name.
    """
    return {"lamp": 30, "bulb": 12}[item]


def start_tracing():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
