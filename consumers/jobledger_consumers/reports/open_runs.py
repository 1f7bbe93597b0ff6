"""A run that has not ended is charged up to the last moment at which it is known to have been running."""

from collections import defaultdict
from functools import cached_property

from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AggregateQuery, Condition, Exists, In, LessThan, Present
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import RunRecord, SchedulerRecord

IS_CHARGEABLE = In("chargeable", (True,))
IS_RUNNING = Exists("ended", is_present=False)
# A heartbeat this fresh counts as one of now.
_FRESH_SECONDS = 120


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
        return Present(self._now, {name for name in self.schedulers if self._all_run_now(name, self._now)})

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

    def _all_run_now(self, scheduler: str, now: int) -> bool:
        oldest_starts = [start for start, time in self._confirmations.get(scheduler, ()) if time == now]
        if not oldest_starts:
            return False
        unconfirmed = LessThan("start_time", min(oldest_starts)), In("followed", (False,))
        return not any(self._with_open_runs(In("scheduler", (scheduler,)), each) for each in unconfirmed)

    def _with_open_runs(self, *where: Condition) -> set[str]:
        query = AggregateQuery("runs", ("scheduler",), (IS_RUNNING, IS_CHARGEABLE, *where), (0, END_OF_TIME))
        return {str(bucket.key[0]) for bucket in self._store.totals(query)}
