"""Checking what runs did, with no model and no sandbox. The names in `__all__` are public."""

from artifacts_server.audit.checks import audit
from artifacts_server.audit.findings import Finding, Report, RunVerdict

__all__ = ["Finding", "Report", "RunVerdict", "audit"]
