"""Measures how far the acknowledged events are behind a source."""

from collections import deque


class Lag:
    """The input whose events are not acknowledged yet, in bytes and in time. Amounts are running totals of bytes."""

    def __init__(self) -> None:
        self._available = 0
        self._acknowledged = 0
        # Each amount, with the time at which it was first seen to exist.
        self._appeared: deque[tuple[int, float]] = deque()
        # Each amount, with the number of events that had been sent once it was read.
        self._read: deque[tuple[int, int]] = deque()

    def note_read(self, amount: int, events_sent: int) -> None:
        if self._read and self._read[-1][1] == events_sent:
            self._read.pop()
        self._read.append((amount, events_sent))

    def note_available(self, amount: int, now: float) -> None:
        if amount > self._available:
            # One entry a second keeps a long outage small.
            if self._appeared and now - self._appeared[-1][1] < 1:
                _, now = self._appeared.pop()
            self._appeared.append((amount, now))
        self._available = amount

    def note_acknowledged(self, events: int) -> None:
        while self._read and self._read[0][1] <= events:
            self._acknowledged = self._read.popleft()[0]
        while self._appeared and (self._appeared[0][0] <= self._acknowledged or not self.bytes):
            self._appeared.popleft()

    @property
    def bytes(self) -> int:
        return max(self._available - self._acknowledged, 0)

    @property
    def since(self) -> float | None:
        """When the oldest of those bytes was first seen."""
        return self._appeared[0][1] if self._appeared else None
