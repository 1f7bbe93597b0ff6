"""Puts the notifications for events in the outbox."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.samples import summary_of
from jobledger_consumers.notify.erasing import erased_body, erased_summary, owner_of_alias
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import EVENT_CLASS_OF, Notification, notice_of
from jobledger_consumers.notify.outbox import NewNotice, Outbox
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Aliased, Event, JobEvent, Sample

_log = logging.getLogger(__name__)

_FORGET_EVERY_SECONDS = 10


@dataclass
class Intake:
    """Queues each notification once for each endpoint that wants it, and then calls `wake`."""

    outbox: Outbox
    endpoints: Sequence[WebhookSettings]
    metrics: NotifyMetrics
    wake: Callable[[], None]
    # It is called once for each batch that has news, so that a change of policy needs no restart.
    policy_in_force: Callable[[], Policy] = lambda: NO_POLICY
    # The store's, as far as they are known. The outbox remembers them.
    erasures_in_force: Callable[[], Erasures] = Erasures

    def __post_init__(self) -> None:
        # Other events are ignored, so they need not be decoded.
        announced = (EVENT_CLASS_OF[kind] for endpoint in self.endpoints for kind in endpoint.events)
        self.event_classes: set[type[Event]] = {Aliased, *announced}
        if any(endpoint.metrics for endpoint in self.endpoints):
            self.event_classes.add(Sample)
        self._forget_round = 0
        self._earliest_times = self.outbox.earliest_times()

    @property
    def earliest_time(self) -> float:
        """Nothing that happened before this is announced to any endpoint."""
        return min(self._earliest_times[endpoint.name] for endpoint in self.endpoints)

    def take(self, events: Sequence[Event]) -> None:
        """On return their notifications are on disk. After an UnavailableError, give the events again."""
        now = time.time()
        events = [event for event in events if type(event) in self.event_classes]
        erasures = self._learn_erasures() if events else Erasures()
        samples = [event for event in events if isinstance(event, Sample)]
        if summaries := [(sample.id, summary) for sample in samples if (summary := summary_of(sample))]:
            self.outbox.add_summaries(((job, erased_summary(job, each, erasures)) for job, each in summaries), now)
            self.wake()
        # Of two events about one thing, the later has the better figures.
        by_key = {each.key: each for each in self._notifications(events, erasures)}
        if queued := [
            each for notification in by_key.values() for each in self._addressed(notification, now, erasures)
        ]:
            for added in self.outbox.add(queued, now):
                self.metrics.queued.labels(added.endpoint).inc()
            self.wake()
        if events and len(latest := self.outbox.erasures()) > len(erasures):
            # `erase` has been through the outbox meanwhile.
            self._erase(latest)

    def forget_old(self) -> None:
        """Forgets some ids that are too old to come again. Call it often, but only when no event is waiting."""
        now = time.time()
        if (forget_round := int(now // _FORGET_EVERY_SECONDS)) != self._forget_round:
            self.outbox.forget_old(now, forget_round)
            self._forget_round = forget_round
            self._earliest_times = self.outbox.earliest_times()
            self._learn_erasures()

    def _learn_erasures(self) -> Erasures:
        """Applies any new erasure to the outbox, which `erase` may not have reached, and returns them all."""
        known = self.outbox.erasures()
        if new := [each for each in self.erasures_in_force().all if each not in known.all]:
            known = Erasures((*known.all, *new))
            self._erase(known)
        return known

    def _erase(self, erasures: Erasures) -> None:
        self.outbox.erase(erasures)
        try:
            self.outbox.purge()
        except UnavailableError as error:
            _log.warning("The outbox's free space may still have an erased name: %s", error.cause)

    def _notifications(self, events: Sequence[Event], erasures: Erasures) -> Iterator[Notification]:
        policy = cache(self.policy_in_force)
        for event in events:
            if isinstance(event, Aliased):
                self.outbox.add_alias(event.alias, owner_of_alias(event.job.owner, erasures), event.job.id)
            elif isinstance(event, JobEvent) and event.news and (notification := notice_of(event, policy())):
                true_id = self.outbox.true_id(event.job.id, owner_of_alias(event.job.owner, erasures))
                notification.event = replace(notification.event, job=replace(event.job, id=true_id))
                yield notification

    def _addressed(self, notification: Notification, now: float, erasures: Erasures) -> Iterator[NewNotice]:
        run_start = notification.last_run_start
        for endpoint in self.endpoints:
            if notification.time >= self._earliest_times[endpoint.name] and notification.is_wanted_by(endpoint):
                awaits_metrics = endpoint.metrics and run_start is not None
                yield NewNotice(
                    endpoint=endpoint.name,
                    key=notification.key,
                    type=notification.type,
                    job=notification.event.job.id,
                    run_start_time=run_start,
                    read_time=notification.event.read_time,
                    due=now + endpoint.metrics_wait_seconds if awaits_metrics else now,
                    awaits_metrics=awaits_metrics,
                    body=erased_body(notification.event.job.id, notification.body_for(endpoint), erasures),
                )
