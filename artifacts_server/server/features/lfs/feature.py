"""Git LFS's protocol, and uploads. The objects are a repo's content, which the kernel stores."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.lfs import protocol, routes

FEATURE = without_data("LFS", api=routes.api, routes=[*protocol.routes])
