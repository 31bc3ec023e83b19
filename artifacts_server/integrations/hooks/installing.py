"""Putting our hooks into an agent's settings beside the user's own, and taking them out again."""

import json
import shlex
import shutil
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from artifacts_server.client import ArtifactsError, Client, run_json
from artifacts_server.client.requests import split_repo
from artifacts_server.common import defaults
from artifacts_server.integrations.hooks.agents import AGENTS, SESSION_END
from artifacts_server.integrations.hooks.answering import SEARCH_SECONDS
from artifacts_server.integrations.hooks.connections import Connection, Target, short_digest

TOKEN_SECONDS = 365 * 86_400
# The agent ends a hook after this long, should Python itself hang.
HOOK_SECONDS = SEARCH_SECONDS + 1


class Installed(NamedTuple):
    connection: Connection
    expires_at: datetime | None


def connection_of(name: str, settings: Path) -> Connection:
    return Connection(
        defaults.client_state_folder() / "connections" / f"{name}-{short_digest(str(settings.resolve()))}"
    )


def install(client: Client, token: str, name: str, settings: Path, repo: str, scope: str | None) -> Installed:
    """Connects an agent. An `admin` token is not kept: it mints one that can only add to the repo."""
    agent, connection = AGENTS[name], connection_of(name, settings)
    offer = {"example": {"scope": scope, "task": "t", "question": "q"}} if scope is not None else {}
    run_json.check(repo, {"code": "", "status": "completed", **offer})
    content, caller, minted = _without_ours(_load(settings)), client.get_own_token(), None
    expires_at = caller.expires_at
    if caller.scope == "admin":
        left = (
            TOKEN_SECONDS if not expires_at else int(expires_at.timestamp() - datetime.now().timestamp()) - 5
        )
        made = client.create_token(
            repo,
            scope="append",
            ttl=min(left, TOKEN_SECONDS),
            examples=[scope] if scope else [],
            create=True,
            label=f"{name} hooks",
        )
        token, minted, expires_at = made.plaintext, made.id, made.expires_at
    with Client(client.url, token) as own:
        _check_rights(own, repo, scope)
    revoke_token(client, connection)

    connection.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write(connection.token_file, token)
    _write(connection.target_file, json.dumps(Target(name, client.url, repo, scope, minted)._asdict()))
    # The agent must go on even after this package has been uninstalled.
    hook = {
        "type": "command",
        "command": f"{shlex.join(connection.command)} || true",
        "timeout": HOOK_SECONDS * agent.timeout_unit,
    }
    for event in (agent.question, *[agent.after_call] * bool(scope), agent.turn_end, SESSION_END):
        content.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [hook]})
    _save(settings, content)
    return Installed(connection, expires_at)


def _check_rights(client: Client, repo: str, scope: str | None) -> None:
    caller, (namespace, name) = client.get_own_token(), split_repo(repo)
    pattern = caller.repo.lower()
    is_covered = name.lower().startswith(pattern[:-1]) if pattern.endswith("*") else name.lower() == pattern
    if (
        caller.scope == "read"
        or not is_covered
        or (caller.namespace or namespace).lower() != namespace.lower()
    ):
        raise ArtifactsError(f"the token cannot add runs to {repo}: it needs the append scope there")
    if scope:
        client.list_examples(namespace, scope=scope, limit=1)


def revoke_token(client: Client, connection: Connection) -> bool:
    """Ends the token that was minted for a connection. Returns False if it could not."""
    if not connection.target_file.exists() or not (target := connection.target).minted_token_id:
        return True
    with suppress(ArtifactsError):
        if target.url == client.url:
            client.revoke_token(split_repo(target.repo)[0], target.minted_token_id)
            return True
    return False


def remove(name: str, settings: Path) -> bool:
    """Takes our hooks and their token away, and says whether there were any. Runs that wait are kept."""
    # These go first, so that recording ends even if the settings cannot be read.
    connection = connection_of(name, settings)
    connection.token_file.unlink(missing_ok=True)
    connection.target_file.unlink(missing_ok=True)
    shutil.rmtree(connection.sessions, ignore_errors=True)
    content = _load(settings)
    if has_ours := (rest := _without_ours(content)) != content:
        _save(settings, rest)
    return has_ours


def _load(settings: Path) -> dict[str, Any]:
    try:
        content = json.loads(settings.read_text(encoding="utf-8-sig").strip() or "{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as problem:
        raise ArtifactsError(
            f"{settings} is left as it is, since it cannot be read as plain JSON: {problem}"
        ) from None
    events = content.get("hooks", {}) if isinstance(content, dict) else None
    names = {
        event
        for agent in AGENTS.values()
        for event in (agent.question, agent.after_call, agent.turn_end, SESSION_END)
    }
    if not isinstance(events, dict) or not all(isinstance(events.get(name, []), list) for name in names):
        raise ArtifactsError(f"{settings} is left as it is, since its hooks are not lists in an object")
    return dict(content)


def _is_ours(hook: Any) -> bool:
    return isinstance(hook, dict) and f" -m {__package__} " in str(hook.get("command"))


def _without_ours(content: dict[str, Any]) -> dict[str, Any]:
    """Drops our hooks, and each group or list that is empty for that reason."""

    def kept(groups: list[Any]) -> list[Any]:
        found = []
        for group in groups:
            hooks = group.get("hooks") if isinstance(group, dict) else None
            if not isinstance(hooks, list) or not any(map(_is_ours, hooks)):
                found.append(group)
            elif others := [each for each in hooks if not _is_ours(each)]:
                found.append(group | {"hooks": others})
        return found

    before = content.get("hooks", {})
    after = {event: kept(groups) if isinstance(groups, list) else groups for event, groups in before.items()}
    after = {event: groups for event, groups in after.items() if groups or not before[event]}
    return {
        name: after if name == "hooks" else each
        for name, each in content.items()
        if name != "hooks" or after or not before
    }


def _save(settings: Path, content: dict[str, Any]) -> None:
    settings.parent.mkdir(parents=True, exist_ok=True)
    _write(settings.resolve(), json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def _write(path: Path, text: str) -> None:
    """Replaces a file at once. A new one can be read only by its owner."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", errors="backslashreplace", dir=path.parent, delete=False
    ) as file:
        file.write(text)
    if path.exists():
        shutil.copymode(path, file.name)
    Path(file.name).replace(path)
