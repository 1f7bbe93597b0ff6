"""The commands `webhooks test`, `list`, `resend` and `discard`."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path

import click
from msgspec import Raw

from jobledger.commands.options import PATH, config_option
from jobledger.settings.sections import load_settings
from jobledger.wiring.service import start_command
from jobledger.wiring.stores import Use, choose_store, outbox_path, saying_store
from jobledger_consumers.maintenance.export import write_jsonl
from jobledger_consumers.notify.checks import send_test_message
from jobledger_consumers.notify.notices import webhook_id
from jobledger_consumers.notify.outbox import Choice, Outbox
from jobledger_runtime.service.logs import printable


@click.group()
def webhooks() -> None:
    """Test webhook endpoints, and manage the notifications that they have not accepted."""


@webhooks.command()
@click.argument("name", required=False)
@config_option
def test(name: str | None, config: Path | None) -> int:
    """Send a test message to the webhook NAME, or to every webhook.

    The message looks like that of a finished job, but has the type `test`. It is sent at once, and is not retried.
    The exit status is 1 if an endpoint did not accept it.
    """
    endpoints = {each.name: each for each in start_command(config).required_webhooks()}
    _require_known(name, list(endpoints))
    status = 0
    for each in [name] if name else endpoints:
        failure = send_test_message(endpoints[each])
        click.echo(printable(f"{each}: failed: {failure.problem}" if failure else f"{each}: delivered"))
        status |= failure is not None
    return status


def _to_key(_context: click.Context, _parameter: click.Parameter, text: str | None) -> bytes | None:
    if text is not None and not re.fullmatch("msg_[0-9a-f]{32}", text):
        raise click.BadParameter("give an id as `webhooks list` prints it.")
    return None if text is None else bytes.fromhex(text.removeprefix("msg_"))


def _with_selection(action: Callable[[Outbox, Choice], None]) -> Callable[..., None]:
    """Give a command the options that select notifications, and call it with the open outbox and that choice."""

    @click.argument("name", required=False)
    @click.option("--id", "key", metavar="ID", callback=_to_key, help="Select only the notification with this id.")
    @click.option("--all", "is_all", is_flag=True, help="Include the notifications that are still being tried.")
    @click.option("--db", type=PATH, metavar="FILE", help="Use the outbox beside this database of `run`.")
    @config_option
    @wraps(action)
    def command(*, name: str | None, key: bytes | None, is_all: bool, db: Path | None, config: Path | None) -> None:
        settings = load_settings(config)
        file = choose_store(settings, db, Use.LOOKUP)
        path = outbox_path(settings, file)
        with closing(Outbox(path, create=False)) as outbox, saying_store(settings, db if file else path, path):
            _require_known(name, list(outbox.earliest_times()))
            action(outbox, Choice(name, key, all=is_all))

    return command


def _require_known(name: str | None, known: list[str]) -> None:
    if name is not None and name not in known:
        raise click.UsageError(f"No webhook is named {name}; the names are {', '.join(known)}.")


@webhooks.command("list")
@_with_selection
def list_notifications(outbox: Outbox, choice: Choice) -> None:
    """List the notifications that are given up, for the webhook NAME or for all.

    Each is a line of JSON with its id, the number of attempts, the last problem and its body.
    """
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
@_with_selection
def resend(outbox: Outbox, choice: Choice) -> None:
    """Queue the notifications that are given up again, for the webhook NAME or for all.

    They keep their ids. A running `notify` or `run` then delivers them.
    """
    click.echo(f"Queued again: {outbox.resend(choice, time.time())}.")


@webhooks.command()
@_with_selection
def discard(outbox: Outbox, choice: Choice) -> None:
    """Delete the notifications that are given up, for the webhook NAME or for all. This cannot be undone."""
    click.echo(f"Discarded: {outbox.discard(choice)}.")
