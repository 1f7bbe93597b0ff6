"""How far behind a reader is in time. Kafka tells it only in messages, which mean little without a rate."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class _Mark(NamedTuple):
    time: float
    # For each partition, the count of handled messages at which all that it had then is handled.
    goals: dict[int, int]


class Progress:
    """The caller gives the time."""

    def __init__(self) -> None:
        self._handled: Counter[int] = Counter()
        self._marks: deque[_Mark] = deque()
        # All that its partitions had at this time is handled.
        self.caught_up_to = 0.0
        # When the oldest message that is not handled was first seen.
        self.behind_since: float | None = None

    def note_handled(self, partitions: Iterable[int]) -> None:
        """That of each message."""
        self._handled.update(partitions)

    def note_lag(self, lag: Mapping[int, int], now: float) -> None:
        marks = self._marks
        # A partition may also have gone to another reader, or its messages have expired.
        while marks and all(self._handled[each] >= goal or not lag.get(each) for each, goal in marks[0].goals.items()):
            reached = marks.popleft()
            if lag:
                self.caught_up_to = reached.time
        if not any(lag.values()):
            self.caught_up_to = now if lag else self.caught_up_to
        # Ever fewer, which keeps a long outage small.
        elif not marks or now - marks[-1].time >= (now - marks[0].time) / 100:
            marks.append(_Mark(now, {each: self._handled[each] + count for each, count in lag.items() if count}))
        self.behind_since = marks[0].time if marks else None
