from artifacts_server.wire.merges import Conflicts


class ArtifactsError(Exception):
    """Anything that the client raises on purpose. Its message names the cause."""


class Unreachable(ArtifactsError):
    """No reply came, so a write may or may not have happened."""


class ApiError(ArtifactsError):
    """The server refused. `code` is Artifacts' error code, or None when a proxy answered.

    `retry_after` is the seconds after which the server expects the same request to succeed, if it does.
    """

    def __init__(
        self,
        message: str,
        status: int,
        code: int | None = None,
        pointer: str | None = None,
        *,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.pointer = pointer
        self.retry_after = retry_after


class MergeConflict(ApiError):
    """Nothing was changed. Merge again with a resolution for each of `conflicts`, and `target_hash` as the
    `expected_head`.
    """

    def __init__(self, message: str, status: int, code: int, result: Conflicts) -> None:
        super().__init__(message, status, code)
        self.conflicts = result.conflicts
        self.source_hash = result.source_hash
        self.target_hash = result.target_hash
