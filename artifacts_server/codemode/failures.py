from artifacts_server.client import ArtifactsError


class AgentError(ArtifactsError):
    """A request that cannot be carried out. `status` is what the agent host answers with."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class CodeFailed(Exception):
    """The program threw, or its sandbox ended."""
