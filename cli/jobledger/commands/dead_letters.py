from pathlib import Path

import click

from jobledger.commands.options import config_option


@click.group("dead-letters")
def dead_letters() -> None:
    """Messages that the consumer set aside."""


@dead_letters.command("list")
@config_option
def list_them(config: Path | None) -> None:
    """Print a line of JSON for each: where it came from, why it is here, and whether it can be decoded now."""
    import sys

    from jobledger.settings.sections import load_settings
    from jobledger_consumers.indexer import dead_letters
    from jobledger_consumers.maintenance.export import write_jsonl

    lines = (
        {"from": each.origin, "reason": each.reason, "bytes": len(each.value), "decodable": each.event is not None}
        for each in dead_letters.dead_letters(load_settings(config).required_kafka())
    )
    write_jsonl(lines, sys.stdout.buffer)


@dead_letters.command()
@config_option
def replay(config: Path | None) -> int:
    """Send those that can be decoded now to their topic again.

    Upgrade the consumers first. All of them stay in the dead-letter topic, and sending one twice does no harm. The exit
    status is 1 if some still cannot be decoded.
    """
    from jobledger.settings.sections import load_settings
    from jobledger_consumers.indexer import dead_letters

    sent, left = dead_letters.replay(load_settings(config).required_kafka())
    click.echo(f"Sent again: {sent}. Still not decodable: {left}.")
    return 1 if left else 0
