"""Figures that a team can quote: sessions, comparisons between them, and prices."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.figures import pages, routes

FEATURE = without_data("figures", api=routes.api, routes=[*pages.routes])
