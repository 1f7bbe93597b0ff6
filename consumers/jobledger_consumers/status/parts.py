"""This module reads each part of the status. Each function opens its own connection, for a thread of its own."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from jobledger_consumers.notify.outbox import Backlog, Outbox
from jobledger_consumers.reports.open_runs import OpenRuns
from jobledger_consumers.reports.queues import SILENT_SECONDS, last_heartbeats
from jobledger_consumers.status import model
from jobledger_consumers.status.model import Contact, DeadLetters, Lag, SchedulerStatus, WebhookStatus
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import PRUNED
from jobledger_consumers.stores.queries import IS_IN_QUEUE, AggregateQuery
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.kafka.lag import LagReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import GapRecord, SchedulerRecord
from jobledger_schemas.terms import State

_QUEUED = (State.IDLE.value, State.RUNNING.value, State.HELD.value)
_NO_KAFKA = "The settings have no [kafka]"


class NotVisibleError(Exception):
    """A part cannot be seen from this machine, which is no fault."""


class Site(NamedTuple):
    """Where this machine's settings say that the parts are."""

    # None if the settings name no store.
    open_store: Callable[[], Store] | None
    # Whether the store is an SQLite file, which needs no Kafka.
    is_file: bool
    kafka: KafkaSettings | None
    outbox: Path
    webhooks: Sequence[str]


def read_schedulers(site: Site, now: int) -> list[SchedulerStatus]:
    """Lists those that have a heartbeat or an unfinished job."""
    counts: Counter[tuple[str, str]] = Counter()
    with _store_of(site) as store:
        heard = last_heartbeats(store)
        query = AggregateQuery("jobs", ("scheduler", "state"), [IS_IN_QUEUE], (0, END_OF_TIME))
        for bucket in store.totals(query):
            counts[str(bucket.key[0]), str(bucket.key[1])] += bucket.records
        still = _still_logs(store, now)
    newest = min(max(heard.values(), default=now), now)
    return [
        SchedulerStatus(
            name,
            _contact(heard.get(name), newest, now),
            _datetime(heard.get(name)),
            **{each: counts[name, each] for each in _QUEUED},
            log_still_since=still.get(name),
        )
        for name in sorted({*heard, *(name for name, _ in counts)})
    ]


def read_gaps(site: Site) -> list[GapRecord]:
    with _store_of(site) as store:
        gaps = [gap for gap in store.records(GapRecord) if gap.cause != PRUNED]
    return sorted(gaps, key=lambda gap: gap.end_time, reverse=True)


def read_lag(site: Site, now: int, deadline: float) -> list[Lag]:
    if (kafka := site.kafka) is None:
        if site.is_file:
            return []
        raise NotVisibleError(_NO_KAFKA)
    with _store_of(site) as store:
        readers = [("consume", topic, store.identity()) for topic in (kafka.events_topic, kafka.samples_topic)]
    if site.webhooks and not site.is_file and (identity := _outbox_identity(site)):
        readers.append(("notify", kafka.events_topic, identity))
    reader, lags = LagReader(kafka, deadline), []
    for service, topic, destination in readers:
        lag = reader.lag_of(kafka.group(service, topic, destination), topic, now - model.MAX_LAG_SECONDS)
        # A file that no consumer has ever filled is that of `run` or `ingest`.
        if lag.members or lag.has_committed or not site.is_file:
            lags.append(Lag(service, topic, *lag.unread, lag.members))
    return lags


def read_dead_letters(site: Site, now: int, deadline: float) -> DeadLetters:
    if site.kafka is None:
        if site.is_file:
            return DeadLetters(0, 0)
        raise NotVisibleError(_NO_KAFKA)
    count = LagReader(site.kafka, deadline).messages_in(site.kafka.dead_topic, now - model.RECENT_SECONDS)
    return DeadLetters(count.messages, count.messages - count.older)


def read_webhooks(site: Site) -> list[WebhookStatus]:
    try:
        exists = site.outbox.exists()
    except OSError as error:
        raise NotVisibleError(f"This account cannot read the outbox {site.outbox}: {error.strerror}") from error
    if not exists:
        if site.is_file and not (site.webhooks or site.kafka):
            return []
        raise NotVisibleError(f"This machine has no outbox {site.outbox}")
    try:
        with closing(Outbox(site.outbox, create=False)) as outbox:
            backlogs, delays = outbox.backlogs(), outbox.delayed_since()
    except JobledgerError as error:
        if os.access(site.outbox, os.R_OK):
            raise
        raise NotVisibleError(error.cause) from error
    return [
        WebhookStatus(name, *backlogs.get(name, Backlog()), _datetime(delays.get(name)))
        for name in dict.fromkeys([*site.webhooks, *backlogs])
    ]


def _store_of(site: Site) -> closing[Store]:
    if site.open_store is None:
        raise NotVisibleError("The settings name no store")
    return closing(site.open_store())


def _outbox_identity(site: Site) -> str | None:
    # What is wrong with the outbox is said under the webhooks.
    with suppress(JobledgerError, OSError), closing(Outbox(site.outbox, create=False)) as outbox:
        return outbox.identity()
    return None


def _still_logs(store: Store, now: int) -> dict[str, datetime]:
    """Other logs than a queue log may rightly have nothing for as long as a job runs."""
    # A DAGMan job, which is not charged for, writes nothing while its nodes wait.
    busy = OpenRuns(store, now).schedulers
    return {
        each.scheduler: each.vouched_time
        for each in store.records(SchedulerRecord)
        if each.source == "queue_log" and each.scheduler in busy and each.timestamp.timestamp() >= now - SILENT_SECONDS
        if each.vouched_time and (each.timestamp - each.vouched_time).total_seconds() > model.STILL_LOG_SECONDS
    }


def _contact(heard: int | None, newest: int, now: int) -> Contact:
    if heard is None:
        return Contact.NOT_FOLLOWED
    if heard >= now - SILENT_SECONDS:
        return Contact.LIVE
    return Contact.SILENT if heard >= newest - model.RETIRED_SECONDS else Contact.RETIRED


def _datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC)
