"""Managing tokens, through the API and the pages. The kernel stores and verifies them."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.tokens import issuer_routes, pages, routes
from artifacts_server.server.kernel.web.endpoint import Api

FEATURE = without_data(
    "tokens", api=Api([*routes.api.endpoints, *issuer_routes.api.endpoints]), routes=[*pages.routes]
)
