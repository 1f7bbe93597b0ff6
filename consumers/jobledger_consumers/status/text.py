"""This module turns a status into lines of text, in which the names of schedulers are not yet escaped."""

from collections.abc import Iterator
from datetime import tzinfo

from jobledger_consumers.amounts import counted, duration, local_time
from jobledger_consumers.status.model import Contact, Lag, SchedulerStatus, Status
from jobledger_consumers.text_tables import aligned_table


def status_lines(status: Status, zone: tzinfo) -> Iterator[str]:
    if status.schedulers:
        rows = [
            (
                each.name,
                heartbeat_in_words(each, status, zone),
                *(f"{n:,}" for n in (each.idle, each.running, each.held)),
            )
            for each in status.schedulers
        ]
        yield from aligned_table(("scheduler", "last heartbeat", "idle", "running", "held"), rows, keys=2)
        yield ""
    for heading, lines in parts_in_words(status, zone).items():
        for number, line in enumerate(lines):
            yield f"{'' if number else heading:<12}  {line}"
    yield ""
    if status.problems:
        yield from ("Needs attention", *(f"  {problem}" for problem in status.problems))
    else:
        yield f"Nothing {'that can be seen from here ' if status.unknown else ''}needs attention."


def heartbeat_in_words(scheduler: SchedulerStatus, status: Status, zone: tzinfo) -> str:
    if (time := scheduler.heartbeat_time) is None:
        return "none; its queue is as last ingested"
    ago = f"{duration(max((status.time - time).total_seconds(), 0))} ago"
    if scheduler.contact is Contact.LIVE:
        return ago
    return f"{local_time(time.timestamp(), zone)}, {ago} ({scheduler.contact})"


def parts_in_words(status: Status, zone: tzinfo) -> dict[str, list[str]]:
    """Returns lines by their heading, for all but the table of schedulers."""
    letters, gaps = status.dead_letters, status.gaps
    webhooks = [f"{each.name}: {each.waiting:,} waiting, {each.given_up:,} given up" for each in status.webhooks or ()]
    known = {
        "schedulers": [] if status.schedulers else ["none has a heartbeat or an unfinished job"],
        "lag": list(map(_lag_in_words, status.lag or ())) or ["none: no Kafka feeds this store"],
        "gaps": [f"{len(gaps):,}, the last until {local_time(gaps[0].end_time.timestamp(), zone)}" if gaps else "none"],
        "dead_letters": [
            f"{letters.total:,}, of which {letters.recent:,} in the last day" if letters and letters.total else "none"
        ],
        "webhooks": webhooks or ["none configured"],
    }
    parts = known | {name: [f"unknown. {why}"] for name, why in status.unknown.items()}
    return {name.replace("_", " ").capitalize(): lines for name, lines in parts.items() if lines}


def _lag_in_words(lag: Lag) -> str:
    return f"{lag.service}: {lag.unread:,} unread in {lag.topic}, {counted(lag.readers, 'reader')}"
