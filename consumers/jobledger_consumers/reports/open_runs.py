"""A run that has not ended is charged up to the last moment at which it is known to have been running."""

from collections import defaultdict
from functools import cached_property

from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AggregateQuery, AllOf, AnyOf, Condition, Exists, In, LessThan, Present
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import RunRecord, SchedulerRecord

IS_CHARGEABLE = In("chargeable", (True,))
IS_RUNNING = Exists("ended", is_present=False)
# A heartbeat this fresh counts as one of now.
_FRESH_SECONDS = 120
# Each adds clauses to a search, and servers limit those.
_SCHEDULERS_AT_ONCE = 100


class OpenRuns:
    """Decides from the schedulers' heartbeats how far each open run is counted."""

    def __init__(self, store: Store, now: int) -> None:
        self._store, self._now = store, now
        # For each heartbeat of a scheduler: the open runs that started from the first time on ran at the second.
        self._confirmations: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for heartbeat in store.records(SchedulerRecord):
            time = int((heartbeat.vouched_time or heartbeat.timestamp).timestamp())
            oldest_start = int(heartbeat.oldest_start_time.timestamp()) if heartbeat.oldest_start_time else 0
            confirmed_until = now if time > now - _FRESH_SECONDS else time
            self._confirmations[heartbeat.scheduler].append((oldest_start, confirmed_until))

    @cached_property
    def present(self) -> Present:
        """The store adds up the runs that count up to now. The others are fetched, each to be cut at its own time."""
        oldest_starts = {
            name: min(starts)
            for name in sorted(self.schedulers)
            if (starts := [start for start, time in self._confirmations.get(name, ()) if time == self._now])
        }
        live = set(oldest_starts)
        for batch in batched(oldest_starts.items(), _SCHEDULERS_AT_ONCE):
            too_old = (AllOf((In("scheduler", (name,)), LessThan("start_time", start))) for name, start in batch)
            live -= self._with_open_runs(AnyOf((In("followed", (False,)), *too_old)))
        return Present(self._now, live)

    @property
    def unconfirmed_schedulers(self) -> list[str]:
        return sorted(self.schedulers.difference(self.present.schedulers))

    @cached_property
    def schedulers(self) -> set[str]:
        """Those that have an open run which is charged for."""
        return self._with_open_runs()

    def counted_until(self, run: RunRecord) -> int | None:
        """Returns the latest time at which a log or a heartbeat showed an open run, but no time after now."""
        if run.ended or run.start_time is None:
            return None
        start = int(run.start_time.timestamp())
        confirmations = () if run.followed is False else self._confirmations.get(run.scheduler, ())
        confirmed = (time for oldest_start, time in confirmations if oldest_start <= start)
        seen = int(run.last_seen_time.timestamp()) if run.last_seen_time else start
        return max(min(max([seen, *confirmed]), self._now), start)

    def _with_open_runs(self, *where: Condition) -> set[str]:
        query = AggregateQuery("runs", ("scheduler",), (IS_RUNNING, IS_CHARGEABLE, *where), (0, END_OF_TIME))
        return {str(bucket.key[0]) for bucket in self._store.totals(query)}
