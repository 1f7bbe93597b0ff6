"""Measures a reader's lag in time. Kafka gives it only in messages, which mean little without a rate."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class _Backlog(NamedTuple):
    """The messages that were waiting at one time."""

    time: float
    # For each partition, the count of handled messages at which all that it had then is handled.
    goals: dict[int, int]


class ReaderProgress:
    """Remembers past backlogs, and finds the oldest that is not yet handled."""

    def __init__(self) -> None:
        self._handled: Counter[int] = Counter()
        self._backlogs: deque[_Backlog] = deque()
        # All that the reader's partitions had at this time is handled.
        self.caught_up_to = 0.0
        # When the oldest message that is not handled was first seen.
        self.behind_since: float | None = None

    def note_handled(self, partitions: Iterable[int]) -> None:
        """Count handled messages, given the partition of each."""
        self._handled.update(partitions)

    def note_lag(self, lag: Mapping[int, int], now: float) -> None:
        """Record how many messages wait in each partition. `lag` is empty while the reader has no partitions."""
        backlogs = self._backlogs
        while backlogs and self._is_handled(backlogs[0], lag):
            handled = backlogs.popleft()
            if lag:
                self.caught_up_to = handled.time
        if any(lag.values()):
            # The older the oldest backlog, the fewer are added, which keeps a long outage small in memory.
            if not backlogs or now - backlogs[-1].time >= (now - backlogs[0].time) / 100:
                goals = {partition: self._handled[partition] + count for partition, count in lag.items() if count}
                backlogs.append(_Backlog(now, goals))
        elif lag:
            self.caught_up_to = now
        self.behind_since = backlogs[0].time if backlogs else None

    def _is_handled(self, backlog: _Backlog, lag: Mapping[int, int]) -> bool:
        # A partition may also have gone to another reader, or its messages may have expired.
        return all(self._handled[each] >= goal or not lag.get(each) for each, goal in backlog.goals.items())
