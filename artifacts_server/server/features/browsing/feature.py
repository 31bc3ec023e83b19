"""The pages of namespaces, repos, files and history."""

from artifacts_server.server.features.browsing import files, history, namespaces
from artifacts_server.server.features.declaration import without_data

FEATURE = without_data("browsing", routes=[*namespaces.routes, *files.routes, *history.routes])
