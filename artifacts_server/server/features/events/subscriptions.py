"""Creating, listing and removing webhooks."""

import base64
import secrets

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import InvalidInput, NotFound, TooLarge, Unavailable
from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.events.webhooks import Webhook
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, namespaces, repos, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.outbound import addresses
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire import name_rules
from artifacts_server.wire.events import CreateWebhook

MAX_PER_NAMESPACE = 100


async def create(
    catalog: Catalog, settings: Settings, grant: Grant, namespace: str, request: CreateWebhook
) -> Webhook:
    grant.require_namespace(namespace)
    grant.require_scope("admin")
    pattern = grant.pattern if request.repo is None else name_rules.check_pattern(request.repo)
    url = addresses.parse_url(request.url, ["http", "https"])
    if url.userinfo:
        raise InvalidInput("Invalid url: leave out the credentials, and check the signature", pointer="/url")
    try:
        await addresses.resolve(url.raw_host.decode(), settings.allow_networks)
    except Unavailable as unknown:
        raise InvalidInput(f"Invalid url: {unknown}", pointer="/url") from None

    def add(tx: Transaction) -> Webhook:
        repo = repos.by_name(tx, namespace, pattern)
        credentials.confirmed(tx, grant).require("admin", namespace, pattern, repo)
        if not repo and not pattern.endswith("*"):
            raise NotFound("Repository not found")
        if len(webhooks.of_namespace(tx, namespace)) >= MAX_PER_NAMESPACE:
            raise TooLarge(f"the namespace has reached the limit of {MAX_PER_NAMESPACE} webhooks")
        webhook = Webhook(
            id=names.new_id(),
            namespace=namespaces.ensure(tx, namespace, now_ms()).name,
            pattern=repo.name if repo else pattern,
            repo_id=repo.id if repo else None,
            types=" ".join(dict.fromkeys(request.types)),
            url=str(url),
            secret="whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
            created_at=now_ms(),
            position=events.newest(tx),
            makers=" ".join(tokens.ancestry(tx, grant.token_id)),
        )
        webhooks.add(tx, webhook)
        return webhook

    return await catalog.write(add)


def _covered(tx: Transaction, grant: Grant, namespace: str) -> list[Webhook]:
    """Lists the namespace's webhooks that the grant may manage."""
    grant.require_namespace(namespace)
    grant.require_scope("admin")
    found = webhooks.of_namespace(tx, namespace)
    return [each for each in found if grant.covers(namespace, each.pattern, each.repo_id)]


def _get(tx: Transaction, grant: Grant, namespace: str, webhook_id: str) -> Webhook:
    for webhook in _covered(tx, grant, namespace):
        if webhook.id == webhook_id:
            return webhook
    raise NotFound("Webhook not found")


list_webhooks = reading(_covered)


@writing
def retry(tx: Transaction, grant: Grant, namespace: str, webhook_id: str) -> Webhook:
    webhooks.retry_now(tx, _get(tx, grant, namespace, webhook_id).id)
    return _get(tx, grant, namespace, webhook_id)


@writing
def delete(tx: Transaction, grant: Grant, namespace: str, webhook_id: str) -> None:
    webhooks.remove(tx, _get(tx, grant, namespace, webhook_id).id)
