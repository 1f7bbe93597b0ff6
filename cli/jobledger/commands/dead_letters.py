"""`jobledger dead-letters` lists and replays the messages that the consumer could not use."""

import sys
from pathlib import Path

import click

from jobledger.commands.options import config_option
from jobledger.settings.sections import load_settings
from jobledger_consumers.indexer.dead_letters import read_dead_letters, replay_dead_letters
from jobledger_consumers.maintenance.export import write_jsonl


@click.group("dead-letters")
def dead_letters() -> None:
    """List or replay the messages that the consumer could not use."""


@dead_letters.command("list")
@config_option
def list_dead_letters(config: Path | None) -> None:
    """Print a line of JSON for each dead letter.

    `from` is its topic, partition and offset, `reason` is why the consumer could not use it, `bytes` is its size, and
    `decodable` says whether this release can decode it now.
    """
    lines = (
        {"from": each.origin, "reason": each.reason, "bytes": len(each.value), "decodable": each.event is not None}
        for each in read_dead_letters(load_settings(config).required_kafka())
    )
    write_jsonl(lines, sys.stdout.buffer)


@dead_letters.command()
@config_option
def replay(config: Path | None) -> int:
    """Send the dead letters that can be decoded now to their topic again.

    Upgrade the consumers first. All of them stay in the dead-letter topic, and sending one twice does no harm. The exit
    status is 1 if some still cannot be decoded.
    """
    sent, left = replay_dead_letters(load_settings(config).required_kafka())
    click.echo(f"Sent again: {sent}. Still not decodable: {left}.")
    return 1 if left else 0
