"""Code Mode agents: sandboxes, connectors and the ask loop. The names in `__all__` are public."""

from artifacts_server.codemode.agents import Agents
from artifacts_server.codemode.connectors import Connector, RunContext, ToolError, tool
from artifacts_server.codemode.drive.connector import Drive
from artifacts_server.codemode.mcp_connectors import mcp_connector
from artifacts_server.codemode.samples.files import files_connector
from artifacts_server.codemode.samples.lamps import lamps
from artifacts_server.codemode.settings import Limits, Model
from artifacts_server.codemode.values import AgentError

__all__ = [
    "AgentError",
    "Agents",
    "Connector",
    "Drive",
    "Limits",
    "Model",
    "RunContext",
    "ToolError",
    "files_connector",
    "lamps",
    "mcp_connector",
    "tool",
]
