"""What a token allows."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.errors import Forbidden
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.tokens import Limit, Token
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.git.refs import name_from_text, name_to_text
from artifacts_server.wire.tokens import Scope, outranks


class OutsideTokensRefs(Forbidden):
    """A ref is outside the token's list of refs. Unlike a repo's protection, this is never lifted."""


def about_ref(name: bytes, denial: Forbidden) -> Forbidden:
    """Adds the ref's name to a denial, for callers other than git, which shows the name itself."""
    return type(denial)(f"Insufficient permissions: {name_to_text(name)}: {denial}")


class Grant(NamedTuple):
    """The rights of a verified token."""

    token_id: str
    namespace: str | None
    """The token's namespace, or None for the admin token, which covers everything."""
    pattern: str
    repo_id: str | None
    scope: Scope
    examples: Sequence[str]
    expires_at: int | None
    limits: tuple[Limit, ...] = ()
    refs: str | None = None

    @classmethod
    def from_token(cls, token: Token) -> "Grant":
        return cls(
            token.id,
            token.namespace,
            token.pattern,
            token.repo_id,
            token.scope,
            token.examples,
            token.expires_at,
            token.limits,
            token.refs,
        )

    def has(self, scope: Scope) -> bool:
        return not outranks(scope, self.scope)

    def covers_namespace(self, namespace: str) -> bool:
        return self.namespace is None or self.namespace.lower() == namespace.lower()

    def covers(self, namespace: str, pattern: str, repo_id: str | None) -> bool:
        """Says whether all the repos of a name or pattern are within this grant."""
        if not self.covers_namespace(namespace):
            return False
        if self.repo_id:
            return self.repo_id == repo_id
        if self.pattern.endswith("*"):
            return pattern.lower().startswith(self.pattern[:-1].lower())
        return pattern.lower() == self.pattern.lower()

    def may_write(self, ref: bytes) -> bool:
        return self.refs is None or ref_patterns.matches(self.refs, ref)

    def ref_denial(self, repo: Repo | None, ref: bytes, *, merges: bool = False) -> Forbidden | None:
        """Returns the denial that keeps the holder from even adding commits to a ref, if there is one."""
        if not self.may_write(ref):
            allowed = ", ".join(ref_patterns.listed(self.refs))[:300] or "none"
            return OutsideTokensRefs(f"it is not among the refs that the token may write ({allowed})")
        if repo and repo.protects(ref) and not self.has("write" if merges else "admin"):
            return Forbidden(
                "it is protected, and moves only by the admin scope, or a merge with the write scope"
            )
        return None

    def require_all_refs(self, what: str) -> None:
        """Refuses a token that has a list of refs, for an act that would get around that list."""
        if self.refs is not None:
            raise Forbidden(f"Insufficient permissions: a token that is limited to some refs cannot {what}")

    def refs_for(self, asked: Sequence[str] | None) -> str | None:
        """Returns the ref patterns for a token that this one mints, and refuses any beyond its own."""
        if asked is None:
            return self.refs
        for pattern in ref_patterns.listed(patterns := ref_patterns.checked(asked, "/refs")):
            if not self.may_write(name_from_text(pattern)):
                raise Forbidden(
                    f"Insufficient permissions: the token may not write {pattern}", pointer="/refs"
                )
        return patterns

    @property
    def example_scopes(self) -> Sequence[str] | None:
        """The example scopes that it covers. None means all, as for a `*` token minted with no list."""
        return None if self.pattern == "*" and not self.examples else self.examples

    def covers_examples(self, scope: str) -> bool:
        return self.example_scopes is None or scope in self.example_scopes

    def require_examples(self, namespace: str, scope: str) -> None:
        self.require_namespace(namespace)
        if not self.covers_examples(scope):
            raise Forbidden(f"Insufficient permissions: the token does not cover the example scope {scope}")

    def require_scope(self, scope: Scope) -> None:
        if not self.has(scope):
            raise Forbidden(
                f"Insufficient permissions: this needs the {scope} scope, and the token has {self.scope}"
            )

    def require(self, scope: Scope, namespace: str, name: str, repo: Repo | None) -> None:
        if not self.covers(namespace, name, repo.id if repo else None):
            raise Forbidden(f"Insufficient permissions: the token does not cover {namespace}/{name}")
        self.require_scope(scope)

    def require_admin_token(self) -> None:
        if self.namespace is not None:
            raise Forbidden("Insufficient permissions: this needs the server's admin token")

    def require_namespace(self, namespace: str) -> None:
        if not self.covers_namespace(namespace):
            raise Forbidden(f"Insufficient permissions: the token does not cover the namespace {namespace}")

    def selection(self, namespace: str) -> Selection:
        """Selects the repos of a namespace that this grant may see."""
        self.require_namespace(namespace)
        return Selection(namespace, self.pattern, self.repo_id)


ADMIN = Grant("admin", None, "*", None, "admin", (), None)
SERVER = ADMIN._replace(token_id="server")
"""The actor of what expiry and retention do."""
NOBODY = Grant("nobody", "", "", None, "read", (), None)
"""The caller of a route that needs no token. It covers no namespace."""
