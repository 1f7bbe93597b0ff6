"""This module decides what in a status needs a person, and says what to do."""

from collections.abc import Iterator
from datetime import tzinfo

from jobledger_consumers.amounts import counted, duration, local_time
from jobledger_consumers.reports.warnings import gap_warnings
from jobledger_consumers.status import model
from jobledger_consumers.status.model import Contact, Lag, Status, WebhookStatus
from jobledger_runtime.timezones import END_OF_TIME


def problems_in(status: Status, zone: tzinfo) -> Iterator[str]:
    now = int(status.time.timestamp())
    for each in status.schedulers or ():
        if each.contact is Contact.SILENT and each.heartbeat_time:
            since = local_time(each.heartbeat_time.timestamp(), zone)
            yield f"{each.name} has been silent since {since}. Check that its events are produced and consumed."
        if each.log_still_since:
            yield (
                f"{each.name} has running jobs, but its producer has read nothing later than "
                f"{local_time(each.log_still_since.timestamp(), zone)}. Check that the schedd runs and writes that log."
            )
    for lag in status.lag or ():
        yield from _of_lag(lag)
    yield from gap_warnings(status.gaps or (), (now - model.RECENT_SECONDS, END_OF_TIME), zone)
    if status.dead_letters and status.dead_letters.recent:
        letters = counted(status.dead_letters.recent, "dead letter")
        yield f"{letters} came in the last day. `jobledger dead-letters list` says why."
    for webhook in status.webhooks or ():
        yield from _of_webhook(webhook, now)


def _of_lag(lag: Lag) -> Iterator[str]:
    if lag.unread and not lag.readers:
        yield f"{lag.topic} has {counted(lag.unread, 'unread message')} and no `jobledger {lag.service}`. Start one."
    elif lag.overdue:
        behind = f"is over {duration(model.MAX_LAG_SECONDS)} behind in {lag.topic}"
        yield f"`jobledger {lag.service}` {behind}, with {counted(lag.unread, 'unread message')}. Read its log."


def _of_webhook(webhook: WebhookStatus, now: int) -> Iterator[str]:
    name = webhook.name
    if webhook.given_up:
        given_up = counted(webhook.given_up, "notification")
        yield f"The webhook {name} has {given_up} given up. See `jobledger webhooks list {name}`; resend or discard."
    if webhook.delayed_since and (delay := now - webhook.delayed_since.timestamp()) > model.MAX_WEBHOOK_DELAY_SECONDS:
        yield (
            f"The webhook {name} is {duration(delay)} behind. Check that `notify` or `run` is running, and see "
            f"`jobledger webhooks list --all {name}`."
        )
