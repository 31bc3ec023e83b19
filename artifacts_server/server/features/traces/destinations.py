"""Which repo a trace's runs go to, and to which example scope they are offered."""

import re
from collections.abc import Sequence

from artifacts_server.errors import Forbidden, InvalidInput
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.traces import assembly
from artifacts_server.traces.spans import Exported, Span, has_ended, text
from artifacts_server.traces.spellings import SCOPE_ATTRIBUTE
from artifacts_server.wire import name_rules
from artifacts_server.wire.tokens import EXAMPLE_SCOPE

ATTRIBUTE = "artifacts.repo"
PREFIX = "agent-"


def stated(grant: Grant, namespace: str, span: Exported) -> str:
    """Returns the repo that a span names, or else the token's pattern, so that the agent's name decides."""
    if named := text(span.resource.get(ATTRIBUTE)):
        place, _, name = named.rpartition("/")
        return name_rules.check_repo(name if place.lower() == namespace.lower() else named, pointer="")
    start = grant.pattern.lower().removesuffix("*")
    if is_pattern(grant.pattern) and not (start.startswith(PREFIX) or PREFIX.startswith(start)):
        raise Forbidden(
            f"Insufficient permissions: the token covers no repo named {PREFIX}..., "
            f"so name one in the resource attribute {ATTRIBUTE}"
        )
    return grant.pattern


def example_scope(grant: Grant, namespace: str, span: Exported) -> str:
    """Returns the example scope to which a span's agent is offered, or "" if it names none."""
    if scope := text(span.resource.get(SCOPE_ATTRIBUTE)):
        if not re.fullmatch(EXAMPLE_SCOPE, scope):
            raise InvalidInput(f"{SCOPE_ATTRIBUTE} is not the name of an example scope")
        grant.require_examples(namespace, scope)
    return scope


def is_pattern(repo: str) -> bool:
    return repo.endswith("*")


def covers(repo: str, name: str) -> bool:
    return name.lower().startswith(repo[:-1].lower()) if is_pattern(repo) else name.lower() == repo.lower()


def of_agent(repo: str, agent: str) -> str:
    """Names the repo for an agent's runs.

    Under a narrower pattern than `agent-*`, a name that is not covered follows the pattern's start.
    """
    if not is_pattern(repo):
        return repo
    spelled = re.sub(r"[^A-Za-z0-9._]+", "-", agent).strip("-") or "unnamed"
    name = PREFIX + spelled if covers(repo, PREFIX + spelled) else repo[:-1] + spelled
    return re.sub(r"(?i)\.git\Z", "-git", name[: name_rules.MAX_REPO_NAME])


def known(repo: str, spans: Sequence[Span]) -> set[str]:
    """Names the repos that some spans of one trace are sure to give runs to."""
    if not any(span.kind != "other" for span in spans):
        return set()
    if not is_pattern(repo):
        return {repo}
    if not has_ended(spans):  # An agent that has yet to arrive may be the outermost.
        roots = [span for span in spans if span.kind == "agent" and not span.parent]
        return {of_agent(repo, span.name or span.service) for span in roots}
    return {of_agent(repo, work.agent) for work in assembly.assemble("", spans)}
