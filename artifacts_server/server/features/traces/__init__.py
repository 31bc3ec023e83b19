"""Spans that arrive over OTLP wait here until their trace has ended, and then become runs."""
