from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import place_argument, with_client
from artifacts_server.cli.output import json_option, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client


@click.group()
def webhook() -> None:
    """URLs that are sent each event."""


@webhook.command("create")
@place_argument
@click.argument("target", metavar="URL")
@click.option(
    "--type", "types", multiple=True, help="Only these, such as pushed or run.recorded. Repeatable."
)
@json_option
@with_client
def create_webhook(client: "Client", place: str, target: str, types: tuple[str, ...], as_json: bool) -> None:
    """Create a webhook, and print its signing secret, once. REPO may be a pattern: 'agent-*'."""
    show_one(client.create_webhook(place, target, types=types), as_json)


@webhook.command("list")
@click.argument("namespace")
@json_option
@with_client
def list_webhooks(client: "Client", namespace: str, as_json: bool) -> None:
    """List webhooks, and why any is failing."""
    show_many(
        client.list_webhooks(namespace),
        ["id", "repo", "url", "types", "failures", "skipped", "disabled", "last_error"],
        as_json,
    )


@webhook.command("retry")
@click.argument("namespace")
@click.argument("webhook_id", metavar="ID")
@json_option
@with_client
def retry_webhook(client: "Client", as_json: bool, **fields: Any) -> None:
    """Try a failing or disabled webhook again now."""
    show_one(client.retry_webhook(**fields), as_json)


@webhook.command("delete")
@click.argument("namespace")
@click.argument("webhook_id", metavar="ID")
@json_option
@with_client
def delete_webhook(client: "Client", namespace: str, webhook_id: str, as_json: bool) -> None:
    """Delete a webhook."""
    client.delete_webhook(namespace, webhook_id)
    show_one({"deleted": webhook_id}, as_json)
