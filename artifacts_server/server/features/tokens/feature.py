"""Managing tokens, through the API and the pages. The kernel stores and verifies them."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.tokens import pages, routes

FEATURE = without_data("tokens", api=routes.api, routes=[*pages.routes])
