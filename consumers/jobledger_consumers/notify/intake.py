"""From events to the outbox."""

import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.samples import summary_of
from jobledger_consumers.notify.metrics import NotifyMetrics
from jobledger_consumers.notify.notices import TOLD_BY, Notice, notice_of
from jobledger_consumers.notify.outbox import NewNotice, Outbox
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_schemas.events import Aliased, Event, JobEvent, Sample

_FORGET_EVERY_SECONDS = 10


class Intake:
    def __init__(
        self,
        outbox: Outbox,
        endpoints: Sequence[WebhookSettings],
        metrics: NotifyMetrics,
        wake: Callable[[], None],
        policy: Policy = NO_POLICY,
    ) -> None:
        self._policy = policy
        self._outbox = outbox
        self._endpoints = endpoints
        self._metrics = metrics
        self._wake = wake
        # It makes nothing of other events.
        self.classes: set[type[Event]] = {Aliased, *(TOLD_BY[kind] for each in endpoints for kind in each.events)}
        if any(endpoint.metrics for endpoint in endpoints):
            self.classes.add(Sample)
        self._turn = 0
        self._horizons = outbox.horizons()

    @property
    def horizon(self) -> float:
        """No endpoint is told of what happened before this."""
        return min(self._horizons[endpoint.name] for endpoint in self._endpoints)

    def take(self, events: Sequence[Event]) -> None:
        """On return their notices are on disk. After an UnavailableError, give them again."""
        now = time.time()
        events = [event for event in events if type(event) in self.classes]
        samples = (event for event in events if isinstance(event, Sample))
        if watches := [(sample.id, watch) for sample in samples if (watch := summary_of(sample))]:
            self._outbox.add_watches(watches, now)
        # Of two words on one thing, the later has the better figures.
        notices = {notice.key: notice for notice in self._notices(events)}
        if queued := [each for notice in notices.values() for each in self._addressed(notice, now)]:
            for added in self._outbox.add(queued, now):
                self._metrics.queued.labels(added.endpoint).inc()
        if watches or queued:
            self._wake()

    def forget_old(self) -> None:
        """Call it often, but only when no event is waiting to be taken."""
        now = time.time()
        if (turn := int(now // _FORGET_EVERY_SECONDS)) != self._turn:
            self._outbox.forget_old(now, turn)
            self._turn, self._horizons = turn, self._outbox.horizons()

    def _notices(self, events: Sequence[Event]) -> Iterator[Notice]:
        for event in events:
            if isinstance(event, Aliased):
                self._outbox.add_alias(event.alias, event.job.owner, event.job.id)
            elif isinstance(event, JobEvent) and event.news and (notice := notice_of(event, self._policy)):
                job = event.job
                if (true_id := self._outbox.true_id(job.id, job.owner)) != job.id:
                    notice.event = replace(notice.event, job=replace(job, id=true_id))
                yield notice

    def _addressed(self, notice: Notice, now: float) -> Iterator[NewNotice]:
        event, run_start = notice.event, notice.last_run_start
        for endpoint in self._endpoints:
            if notice.time >= self._horizons[endpoint.name] and notice.is_wanted_by(endpoint):
                awaits_metrics = endpoint.metrics and run_start is not None
                yield NewNotice(
                    *(endpoint.name, notice.key, notice.type, event.job.id, run_start, event.read_time),
                    due=now + endpoint.metrics_wait_seconds if awaits_metrics else now,
                    awaits_metrics=awaits_metrics,
                    body=notice.body_for(endpoint),
                )
