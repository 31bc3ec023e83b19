"""The commands of namespaces and their limits."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, confirm, with_client, yes_option
from artifacts_server.cli.output import json_option, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.namespaces import Limits


@click.group()
def namespace() -> None:
    """Groups of repos. A repo's namespace is created with it when needed."""


@namespace.command("create")
@click.argument("namespace")
@click.option("--jurisdiction", help="unrestricted, us, eu or fedramp. Only a label.")
@json_option
@with_client
def create_namespace(client: "Client", as_json: bool, **fields: Any) -> None:
    """Create a namespace."""
    show_one(client.create_namespace(**fields), as_json)


@namespace.command("list")
@json_option
@with_client
def list_namespaces(client: "Client", as_json: bool) -> None:
    """List namespaces."""
    show_many(collect(client.list_namespaces), ["namespace", "repo_count", "created_at"], as_json)


@namespace.command("get")
@click.argument("namespace")
@json_option
@with_client
def get_namespace(client: "Client", namespace: str, as_json: bool) -> None:
    """Show a namespace, with its use and its limits."""
    show_one(
        client.get_namespace(namespace).model_dump() | _limit_fields(client.get_limits(namespace), as_json),
        as_json,
    )


def _limit_fields(limits: "Limits", as_json: bool) -> dict[str, Any]:
    if as_json:
        return limits.model_dump()
    return {f"used_{name}": value for name, value in limits.used} | limits.model_dump(exclude={"used"})


def size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    return int(TypeAdapter(ByteSize).validate_python(text))


class _OrNone(click.ParamType[float | str]):
    """An option's type that also takes the word 'none'."""

    def __init__(self, name: str, parse: Callable[[str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        try:
            return value if value == "none" else self._parse(value)
        except ValueError:
            self.fail(f"'{value}' is neither a {self.name} nor 'none'", param, ctx)


@namespace.command("limit")
@click.argument("namespace")
@click.option("--max-bytes", type=_OrNone("size", size), help="Such as 50GB.")
@click.option("--max-repos", type=_OrNone("number", int))
@click.option("--writes-per-minute", type=_OrNone("number", int), help="A batch counts as its runs.")
@click.option("--keep-runs-days", type=_OrNone("number", float), help="Older runs are removed for good.")
@yes_option
@json_option
@with_client
def limit_namespace(client: "Client", namespace: str, yes: bool, as_json: bool, **given: Any) -> None:
    """Set a namespace's limits. 'none' lifts one, and those that are not named stay."""
    from artifacts_server.client import ApiError

    try:
        limits = client.get_limits(namespace).model_dump(exclude={"used"})
    except ApiError as refusal:
        if refusal.status != 404:
            raise
        click.echo(f"The namespace {namespace} does not exist yet, and will be created.", err=True)
        limits = {}
    if isinstance(days := given["keep_runs_days"], float):
        confirm(
            f"Remove the runs of {namespace} that are older than {days:g} days, now and from now on?", yes
        )
    limits |= {name: None if value == "none" else value for name, value in given.items() if value is not None}
    show_one(_limit_fields(client.set_limits(namespace, **limits), as_json), as_json)


@namespace.command("retention")
@click.argument("namespace")
@click.option("--keep-runs-days", type=float, help="[default: the namespace's own]")
@json_option
@with_client
def preview_retention(client: "Client", namespace: str, keep_runs_days: float | None, as_json: bool) -> None:
    """A dry run: say how many runs of each repo would go, and why other old ones would stay."""
    found = collect(partial(client.preview_retention, namespace, keep_runs_days=keep_runs_days))
    show_many(
        found,
        ["repo", "removed", "kept_for_refs", "kept_for_upstream", "kept_for_commits"],
        as_json,
    )


@namespace.command("delete")
@click.argument("namespace")
@json_option
@with_client
def delete_namespace(client: "Client", namespace: str, as_json: bool) -> None:
    """Delete an empty namespace, and end its tokens."""
    client.delete_namespace(namespace)
    show_one({"deleted": namespace}, as_json)
