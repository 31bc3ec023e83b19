"""The commands of events and webhooks."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, place_argument, with_client
from artifacts_server.cli.output import json_option, printable, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.events import Event

WAIT_SECONDS = 30
_DETAIL_FIELDS = (
    "ref",
    "before",
    "after",
    "sha",
    "status",
    "intent",
    "tokenId",
    "scope",
    "sourceUrl",
    "repoName",
    "exampleId",
    "ok",
)

type_option = click.option("--type", help="Only these, such as pushed or run.recorded.")


def _row(found: "Event") -> dict[str, str]:
    from artifacts_server.wire.base import iso
    from artifacts_server.wire.events import TYPE_PREFIX

    return {
        "at": iso(found.metadata.event_timestamp),
        "repo": found.source.repo_name,
        "type": found.type.removeprefix(TYPE_PREFIX),
        "token": found.metadata.token_id,
        "details": " ".join(str(found.payload[name]) for name in _DETAIL_FIELDS if name in found.payload),
    }


@click.group()
def event() -> None:
    """What happened, and which token did it."""


@event.command("list")
@place_argument
@type_option
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_client
def list_events(client: "Client", limit: int, as_json: bool, **filters: Any) -> None:
    """List events, newest first. A push shows its ref's old value, then the new."""
    found = collect(partial(client.list_events, direction="desc", **filters), limit)
    show_many(found if as_json else [*map(_row, found)], ["at", "repo", "type", "token", "details"], as_json)


@event.command("follow")
@place_argument
@type_option
@click.option("--after", metavar="ID", help="The last event that you have seen. [default: the newest]")
@json_option
@with_client
def follow_events(client: "Client", after: str | None, as_json: bool, **filters: Any) -> None:
    """Print each event as it happens, on one line."""
    after = after or next(
        (each.id for each in client.list_events(**filters, direction="desc", limit=1).items), None
    )
    while True:
        page = client.list_events(**filters, cursor=after, wait=WAIT_SECONDS)
        for each in page.items:
            click.echo(
                json.dumps(each.model_dump()) if as_json else printable("  ".join(_row(each).values()))
            )
        after = page.cursor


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
