"""How far a run that has not ended is counted: up to the last moment that its source vouches for."""

from collections import defaultdict
from typing import NamedTuple

from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import AggregateQuery, Condition, Exists, In, LessThan, Present
from jobledger_runtime.timezones import END_OF_TIME
from jobledger_schemas.records import RunRecord, SchedulerRecord

IS_RUNNING = Exists("ended", is_present=False)
# A heartbeat this fresh speaks for the present.
_FRESH_SECONDS = 120


class _Vouched(NamedTuple):
    """A producer's word that the open runs which started from one time on were going at another."""

    oldest_start: int
    time: int


class RunningRuns:
    def __init__(self, store: Store, now: int) -> None:
        self._store = store
        self._vouched: dict[str, list[_Vouched]] = defaultdict(list)
        for heard in store.records(SchedulerRecord):
            time = int((heard.vouched_time or heard.timestamp).timestamp())
            oldest_start = int(heard.oldest_start_time.timestamp()) if heard.oldest_start_time else 0
            self._vouched[heard.scheduler].append(_Vouched(oldest_start, now if time > now - _FRESH_SECONDS else time))
        schedulers = self._schedulers_with()
        # The store adds up the runs of these. Those of the others are fetched, each to be cut at its own time.
        self.present = Present(now, {name for name in schedulers if self._are_all_going(name, now)})
        self.other_schedulers = sorted(schedulers.difference(self.present.schedulers))

    def counted_until(self, run: RunRecord, start: int) -> int:
        heard = () if run.followed is False else self._vouched.get(run.scheduler, ())
        vouched = (each.time for each in heard if each.oldest_start <= start)
        seen = int(run.last_seen_time.timestamp()) if run.last_seen_time else start
        return max(min(max([seen, *vouched]), self.present.time), start)

    def _are_all_going(self, scheduler: str, now: int) -> bool:
        oldest_starts = [each.oldest_start for each in self._vouched.get(scheduler, ()) if each.time == now]
        if not oldest_starts:
            return False
        unvouched = LessThan("start_time", min(oldest_starts)), In("followed", (False,))
        return not any(self._schedulers_with(In("scheduler", (scheduler,)), each) for each in unvouched)

    def _schedulers_with(self, *where: Condition) -> set[str]:
        question = AggregateQuery(
            "runs", ("scheduler",), (IS_RUNNING, In("chargeable", (True,)), *where), (0, END_OF_TIME)
        )
        return {str(step.key[0]) for step in self._store.totals(question)}
