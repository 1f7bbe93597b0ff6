import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobledger.commands.options import PATH, config_option

if TYPE_CHECKING:
    from jobledger_consumers.notify.outbox import Choice, Outbox


@click.group()
def webhooks() -> None:
    """Test endpoints, and look after the notices that they have not taken."""


@webhooks.command()
@click.argument("name", required=False)
@config_option
def test(name: str | None, config: Path | None) -> int:
    """Send a message of the type `test` to that endpoint, or to each, now and once."""
    from jobledger.settings.sections import load_settings
    from jobledger_consumers.notify.test_message import send_test
    from jobledger_runtime.service.logs import printable, start_logging

    start_logging(service=False)
    endpoints = {each.name: each for each in load_settings(config).required_webhooks()}
    _require_known(name, list(endpoints))
    status = 0
    for each in [name] if name else endpoints:
        failure = send_test(endpoints[each])
        click.echo(printable(f"{each}: failed: {failure.problem}" if failure else f"{each}: delivered"))
        status |= failure is not None
    return status


def _to_key(_context: click.Context, _parameter: click.Parameter, text: str | None) -> bytes | None:
    if text is not None and not re.fullmatch("msg_[0-9a-f]{32}", text):
        raise click.BadParameter("give an id as `webhooks list` prints it.")
    return None if text is None else bytes.fromhex(text.removeprefix("msg_"))


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        config_option,
        click.option("--db", type=PATH, metavar="FILE", help="The database of `run`, beside which its outbox is."),
        click.option("--all", is_flag=True, help="Also those that are still being tried."),
        click.option("--id", "key", metavar="ID", callback=_to_key, help="Only the one with this id."),
        click.argument("endpoint", metavar="[NAME]", required=False),
    ):
        command = option(command)
    return command


@contextmanager
def _chosen(config: Path | None, db: Path | None, **choice: Any) -> Iterator["tuple[Outbox, Choice]"]:
    from jobledger.settings.sections import load_settings
    from jobledger.wiring.stores import Use, choose_store, outbox_path, saying_store
    from jobledger_consumers.notify.outbox import Choice, Outbox

    settings = load_settings(config)
    path = outbox_path(settings, file := choose_store(settings, db, Use.LOOKUP))
    with closing(Outbox(path, create=False)) as outbox, saying_store(settings, db if file else path, path):
        _require_known(choice["endpoint"], list(outbox.horizons()))
        yield outbox, Choice(**choice)


def _require_known(name: str | None, known: list[str]) -> None:
    if name is not None and name not in known:
        raise click.UsageError(f"No webhook is named {name}; the names are {', '.join(known)}.")


@webhooks.command("list")
@_choosing
def list_them(**options: Any) -> None:
    """Print a line of JSON for each notice that is given up, with the reason and its body."""
    import sys
    from datetime import UTC, datetime

    from msgspec import Raw

    from jobledger_consumers.maintenance.export import write_jsonl
    from jobledger_consumers.notify.notices import webhook_id

    with _chosen(**options) as (outbox, choice):
        lines = (
            {
                "endpoint": each.endpoint,
                "id": webhook_id(each.key),
                "type": each.type,
                "job": each.job,
                "attempts": each.attempts,
                "problem": each.problem,
                "next_attempt": None if each.due is None else datetime.fromtimestamp(int(each.due), UTC),
                "body": Raw(each.body),
            }
            for each in outbox.entries(choice)
        )
        write_jsonl(lines, sys.stdout.buffer)


@webhooks.command()
@_choosing
def resend(**options: Any) -> None:
    """Queue the notices that are given up again, with the same ids. A running `notify` or `run` takes them up."""
    import time

    with _chosen(**options) as (outbox, choice):
        click.echo(f"Queued again: {outbox.resend(choice, time.time())}.")


@webhooks.command()
@_choosing
def discard(**options: Any) -> None:
    """Delete the notices that are given up, for good."""
    with _chosen(**options) as (outbox, choice):
        click.echo(f"Discarded: {outbox.discard(choice)}.")
