"""Takes the client's part of the server's own source, so that the two distributions cannot drift apart."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "artifacts_server"
PARTS = "__init__.py __main__.py errors.py py.typed audit cli client common integrations traces wire"


class ClientParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        is_sdist = (here / "PKG-INFO").exists()
        source = (here if is_sdist else here.parents[1]) / PACKAGE
        build_data["force_include"] |= {str(source / part): f"{PACKAGE}/{part}" for part in PARTS.split()}
